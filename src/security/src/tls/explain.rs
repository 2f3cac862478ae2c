//! Words for a failed handshake, at either end.

use rustls::{AlertDescription as Alert, CertificateError as Bad, Error};

use crate::quoted;

/// The cause of a failed handshake, and the remedy.
pub fn explain(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(Bad::NotValidForNameContext { expected, presented }) => format!(
            "the peer's certificate is not for {}, but for {}; connect by a name that it has, or issue one \
             with this name as a subjectAltName",
            expected.to_str(),
            quoted(&presented.join(", ").replace('"', ""))
        ),
        Error::InvalidCertificate(cause) => match certificate(cause) {
            Some(words) => format!("the peer's certificate {words}"),
            None => format!(
                "the peer's certificate cannot be used ({cause}); have a trusted authority issue it one of \
                 X.509 version 3 that is not itself an authority's"
            ),
        },
        Error::NoCertificatesPresented => {
            "the client showed no certificate, and ssl.client.auth is required; set its ssl.keystore.location"
                .to_owned()
        }
        Error::AlertReceived(alert) => match refusal(*alert) {
            Some(words) => words.to_owned(),
            None => format!("the peer ended TLS with the alert {alert:?}; its log has the cause"),
        },
        Error::InvalidMessage(_) => {
            "the peer does not speak TLS; check that security.protocol matches the listener's".to_owned()
        }
        Error::PeerIncompatible(cause) => format!(
            "the peer has no TLS version, cipher suite or signature in common with this side ({cause:?}); \
             compare ssl.enabled.protocols and ssl.cipher.suites"
        ),
        other => format!("TLS failed: {other}"),
    }
}

/// The same, if a failed handshake is among the causes of another library's error.
pub fn explain_within(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    // An `io::Error` leaves the error that it wraps out of its sources.
    match (error.downcast_ref(), error.downcast_ref().and_then(std::io::Error::get_ref)) {
        (Some(tls), _) => Some(explain(tls)),
        (_, Some(wrapped)) => explain_within(wrapped),
        _ => explain_within(error.source()?),
    }
}

fn certificate(cause: &Bad) -> Option<&'static str> {
    Some(match cause {
        Bad::UnknownIssuer | Bad::BadSignature => {
            "is not from a trusted authority; add its issuer to ssl.truststore.location, or give the peer a \
             certificate from an authority that is there"
        }
        Bad::Expired | Bad::ExpiredContext { .. } => "has expired; renew it",
        Bad::NotValidYet | Bad::NotValidYetContext { .. } => "is not valid yet; check both machines' clocks",
        Bad::NotValidForName => "is for another host; issue one with this host as a subjectAltName",
        Bad::InvalidPurpose | Bad::InvalidPurposeContext { .. } => {
            "is not meant for this use; issue it with the extended key usage serverAuth for a listener, \
             clientAuth for a client, and both for a broker"
        }
        _ => return None,
    })
}

fn refusal(alert: Alert) -> Option<&'static str> {
    Some(match alert {
        Alert::CertificateRequired => "the peer wants a client certificate; set ssl.keystore.location",
        Alert::CertificateExpired => {
            "the peer finds this side's certificate out of date; renew the one in ssl.keystore.location"
        }
        Alert::UnknownCA
        | Alert::BadCertificate
        | Alert::CertificateUnknown
        | Alert::UnsupportedCertificate
        | Alert::DecryptError => {
            "the peer refused this side's certificate; check that ssl.keystore.location has one with the \
             right names, whose issuer is in the peer's trust store"
        }
        Alert::ProtocolVersion | Alert::HandshakeFailure | Alert::InsufficientSecurity => {
            "the peer refused the handshake; compare ssl.enabled.protocols and ssl.cipher.suites, and check \
             whether it wants a client certificate"
        }
        _ => return None,
    })
}
