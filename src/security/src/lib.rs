//! TLS settings and SASL logins, for the broker and its clients.
