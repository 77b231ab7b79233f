//! Clients that are replaced to be rid of topics, while events flow.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use switchyard_model::NewRecord;
use switchyard_storage::Storage;

use super::fixture::*;

/// As many as a client may keep.
const VISITORS: usize = 64;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// The clients' threads log too, so this is for the whole process.
    fn capture() -> Self {
        let log = Self::default();
        let writer = log.clone();
        let filter =
            "switchyard_storage_kafka::producer=debug,switchyard_storage_kafka::consumer=debug";
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(move || writer.clone())
            .init();
        log
    }

    fn says(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.0.lock()).contains(text)
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn topics_that_come_and_go_cost_another_no_event_and_no_order() {
    with_site(async |site| {
        let (node, debug) = (site.node().await, Log::capture());
        let log = site.log(&node, "log", 1).await;
        let names = Vec::from_iter((0..VISITORS).map(|n| format!("visitor-{n}")));
        let visitors = join_all(names.iter().map(|name| site.log(&node, name, 1))).await;
        let all = Vec::from_iter(visitors.iter().chain([&log]).map(|it| (it.as_str(), 1)));
        let mut member = member(&node, &all).await;
        let mut held = grants(&mut member, all.len()).await;
        for grant in &mut held {
            assert!(grant.head.read_from(0).now_or_never().is_none());
        }
        let (mut grant, is_over) = (held.remove(0), AtomicBool::new(false));
        assert_eq!(grant.log, log);

        let visit = async {
            for mut grant in held {
                node.append(&grant.log, vec![record("visit", 1)]).await.unwrap();
                soon(grant.head.read_from(0)).await.unwrap();
                node.forget_log(&grant.log).await.unwrap();
            }
            let replaced = ["replaced a Kafka producer", "replaced a Kafka consumer"];
            until(async || replaced.iter().all(|line| debug.says(line))).await;
            is_over.store(true, Relaxed);
        };
        let stay = async {
            let (mut sent, mut offset, mut was_over) = (0, 0, false);
            while !std::mem::replace(&mut was_over, is_over.load(Relaxed)) {
                let wanted = Vec::from_iter((sent..sent + 8).map(|n: usize| n.to_string()));
                let key = || Some(Bytes::from_static(b"one"));
                let records = wanted.iter().map(|id| NewRecord { key: key(), ..record(id, 1) });
                node.append(&log, records.collect()).await.unwrap();
                let mut records = Vec::new();
                while records.len() < wanted.len() {
                    let batch = soon(grant.head.read_from(offset)).await.unwrap();
                    offset = batch.next;
                    records.extend(batch.records);
                }
                assert_eq!(ids(&records), wanted);
                sent += wanted.len();
            }
        };
        tokio::join!(visit, stay);
        node.close().await;
    })
    .await;
}
