//! The sections of a PEM text.
//!
//! A properties file joins continued lines, so an inline key or certificate arrives on one line,
//! which the usual parsers refuse.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub(super) struct Section {
    pub label: String,
    pub der: Vec<u8>,
}

pub(super) fn is_pem(bytes: &[u8]) -> bool {
    bytes.windows(BEGIN.len()).any(|window| window == BEGIN.as_bytes())
}

const BEGIN: &str = "-----BEGIN ";

/// The error completes a sentence that begins with the file's name.
pub(super) fn sections(bytes: &[u8]) -> Result<Vec<Section>, &'static str> {
    const DAMAGED: &str = "has a PEM section that is cut short or damaged; copy or export it again";
    let text = String::from_utf8_lossy(bytes);
    let section = |text: &str| {
        let (label, rest) = text.split_once("-----").ok_or(DAMAGED)?;
        let (body, _) = rest.split_once("-----END ").ok_or(DAMAGED)?;
        if body.contains("Proc-Type:") {
            return Err("has a key encrypted in OpenSSL's old format; convert it with: \
                        openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key");
        }
        let der = STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| DAMAGED)?;
        Ok(Section { label: label.to_owned(), der })
    };
    text.split(BEGIN).skip(1).map(section).collect()
}

pub(super) fn encode(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|chunk| STANDARD.encode(chunk)).collect();
    format!("{BEGIN}{label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
