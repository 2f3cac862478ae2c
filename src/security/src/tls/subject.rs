//! A certificate's subject as Java writes it (RFC 2253), so that ACLs made for Kafka still match.

use std::fmt::Write;

use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

pub(super) fn rfc2253(name: &X509Name<'_>) -> String {
    let mut parts: Vec<_> =
        name.iter_rdn().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let oid = attribute.attr_type().to_id_string();
    let keyword = match &*oid {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    let value = attribute.attr_value();
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return format!("{keyword}={}", escape(&text));
    }
    let mut written = format!("{}=#", keyword.unwrap_or(&oid));
    for byte in value.to_der_vec().unwrap_or_else(|_| value.data.to_vec()) {
        let _ = write!(written, "{byte:02x}");
    }
    written
}

fn text(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(value.data.to_vec()).ok()
        }
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (pairs, []) = value.data.as_chunks() else { return None };
            char::decode_utf16(pairs.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    let blank = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(blank).len()..text.trim_end_matches(blank).len();
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
