//! HTTP/1.1 written by hand, for requests that a client library would tidy up or not send.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use switchyard_conformance::{Inlet, patience};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub(crate) struct Wire {
    stream: BufReader<TcpStream>,
    path: String,
}

impl Wire {
    pub(crate) async fn open(inlet: &Inlet) -> Result<Self> {
        let url: url::Url = inlet.url.parse()?;
        let stream = BufReader::new(TcpStream::connect(url.authority()).await?);
        Ok(Self { stream, path: url.path().to_owned() })
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(timeout(patience(), self.stream.write_all(bytes.as_ref())).await??)
    }

    /// Begins a binary event. The head ends when `more` has an empty line.
    pub(crate) async fn begin(&mut self, id: &str, more: &str) -> Result<()> {
        let attributes = "CE-SpecVersion: 1.0\r\nCe-Source: /s\r\nCE-TYPE: t";
        let path = &self.path;
        self.send(format!(
            "POST {path} HTTP/1.1\r\nHOST: h\r\n{attributes}\r\ncE-iD: {id}\r\n{more}"
        ))
        .await
    }

    /// Reads an answer, and expects this status and a body that holds `cause`.
    pub(crate) async fn expect(&mut self, status: u16, cause: &str) -> Result<()> {
        let answer = timeout(patience(), self.answer()).await.context("no answer")??;
        let is_right = answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.contains(cause);
        ensure!(is_right, "expected {status} with {cause:?}: {answer}");
        Ok(())
    }

    /// Waits for the server to close the connection.
    pub(crate) async fn expect_closed(&mut self) -> Result<()> {
        let read = timeout(patience(), self.stream.read_u8()).await.context("it is still open")?;
        ensure!(read.is_err(), "it was answered");
        Ok(())
    }

    async fn answer(&mut self) -> Result<String> {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            ensure!(self.stream.read_line(&mut text).await? > 0, "closed after {text:?}");
        }
        let length = text.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(Ok(0), str::parse)?;
        (&mut self.stream).take(length).read_to_string(&mut text).await?;
        Ok(text)
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}
