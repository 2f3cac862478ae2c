//! Just enough HTTP to read the broker's health and metrics, and to ask etcd.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::PATIENCE;

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

pub(crate) fn get(address: &str, path: &str) -> io::Result<HttpReply> {
    exchange(address, "GET", path, "")
}

pub(crate) fn exchange(address: &str, method: &str, path: &str, body: &str) -> io::Result<HttpReply> {
    exchange_with(address, method, path, &[], body)
}

pub(crate) fn exchange_with(
    address: &str,
    method: &str,
    path: &str,
    more: &[&str],
    body: &str,
) -> io::Result<HttpReply> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    // In HTTP/1.0 a body is never chunked, and ends with the connection.
    let mut headers = format!("Content-Length: {}\r\n", body.len());
    headers.extend(more.iter().flat_map(|header| [header, "\r\n"]));
    if !more.iter().any(|header| header.starts_with("Host:")) {
        headers += &format!("Host: {address}\r\n");
    }
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n{body}").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let parsed = reply.split_once("\r\n\r\n").and_then(|(head, body)| {
        Some(HttpReply {
            status: head.split(' ').nth(1)?.parse().ok()?,
            head: head.into(),
            body: body.into(),
        })
    });
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP reply: {reply:?}")))
}

/// The samples of one scrape.
#[derive(Debug)]
pub struct Metrics(Vec<(String, f64)>);

impl Metrics {
    pub(crate) fn parse(body: &str) -> Self {
        let samples =
            body.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        Self(samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }

    /// The sum of the samples of metric `name` that have all of `labels`. There must be at least one.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let matches = |series: &str| {
            let mut parts = series.split(['{', ',', '}']);
            parts.next() == Some(name)
                && labels
                    .iter()
                    .all(|(key, value)| parts.clone().any(|label| label == format!("{key}=\"{value}\"")))
        };
        let values = self.0.iter().filter(|(series, _)| matches(series)).map(|(_, value)| *value);
        let Some(sum) = values.reduce(|a, b| a + b) else { panic!("no {name} with {labels:?} in {self:?}") };
        sum
    }
}
