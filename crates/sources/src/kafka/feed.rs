//! One partition as a sequence of events.

use std::collections::VecDeque;

use switchyard_event::Event;
use switchyard_event::kafka_wrapping::RawRecord;
use switchyard_kafka::PartitionClaim;
use switchyard_model::Offset;
use switchyard_storage::Found;
use switchyard_telemetry::{Counter, trace};

use super::conversion::{Converter, Events};
use super::{BACKOFF, Source, metrics, traced};

pub(super) struct Feed<'a> {
    source: &'a Source,
    claim: PartitionClaim,
    converter: Converter,
    /// The record whose events are being given out.
    current: Option<(Offset, Events)>,
    unread: VecDeque<RawRecord>,
    /// The offset after `unread`.
    end: Option<Offset>,
    records: Counter,
}

impl<'a> Feed<'a> {
    pub(super) fn new(source: &'a Source, claim: PartitionClaim) -> Self {
        let converter = Converter::new(&source.route, &claim.topic, claim.partition);
        let labels = [&*source.route.namespace, &source.route.name, &claim.topic];
        let records = metrics::RECORDS.with_label_values(&labels);
        let (current, unread, end) = Default::default();
        Self { source, claim, converter, current, unread, end, records }
    }

    pub(super) fn partition(&self) -> u32 {
        self.claim.partition
    }

    pub(super) fn is_empty(&self) -> bool {
        self.current.is_none() && self.unread.is_empty()
    }

    /// Waits until the feed has events, or has moved past offsets that hold none. Safe to cancel.
    pub(super) async fn fill(&mut self) {
        let mut backoff = BACKOFF;
        while self.is_empty() {
            match self.claim.read().await {
                Ok(Found::Cut(cut)) => {
                    self.report_cut(cut.at);
                    self.end = Some(cut.at);
                    return;
                }
                Ok(Found::Records(batch)) => {
                    if batch.missed > 0 {
                        self.report_missed(batch.missed);
                    }
                    self.records.inc_by(batch.records.len() as u64);
                    (self.unread, self.end) = (batch.records.into(), Some(batch.next));
                    return;
                }
                Err(error) => {
                    self.source.sink.warn("cannot read", error);
                    backoff.wait().await;
                }
            }
        }
    }

    /// The next event that is here already, and its record's offset.
    pub(super) fn next_event(&mut self) -> Option<(Offset, Event)> {
        let Source { extractor, extract_errors, .. } = self.source;
        let (offset, mut events) = self.current.take().or_else(|| {
            let record = self.unread.pop_front()?;
            Some((record.offset, self.converter.events_of(&record, extractor)))
        })?;
        let (mut event, failure) = extractor.apply(events.next()?);
        if let Some(failure) = failure {
            extract_errors.inc();
            self.source.sink.warn("cannot extract an attribute", failure);
        }
        self.current = (!events.is_spent()).then_some((offset, events));
        if trace::is_on() {
            event = traced::receive(&self.source.route, &self.claim, offset, &event);
        }
        Some((offset, event))
    }

    /// Settles every record whose events have all been given out, short of `oldest_pending`.
    pub(super) fn settle(&self, oldest_pending: Option<Offset>) {
        let current = self.current.as_ref().map(|&(offset, _)| offset);
        let unread = self.unread.front().map(|record| record.offset);
        if let Some(floor) = [oldest_pending, current, unread, self.end].into_iter().flatten().min()
        {
            self.claim.settle(floor);
        }
    }

    fn report_cut(&self, offset: Offset) {
        let route = &self.source.route;
        metrics::CUTS.with_label_values(&[&*route.namespace, &route.name, &self.claim.topic]).inc();
        tracing::error!(
            namespace = route.namespace,
            source = route.name,
            topic = self.claim.topic,
            partition = self.claim.partition,
            offset,
            "a KafkaSource's topic was truncated or made again; reading on from the cut"
        );
    }

    fn report_missed(&self, offsets: u64) {
        let Source { route, missed, .. } = self.source;
        missed.inc_by(offsets);
        tracing::error!(
            namespace = route.namespace,
            source = route.name,
            topic = self.claim.topic,
            partition = self.claim.partition,
            offsets,
            "retention removed records before a KafkaSource had read them"
        );
    }
}
