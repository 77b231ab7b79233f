//! Steady traffic that goes on whatever happens to the nodes.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use switchyard_conformance::{Inlet, Message, eventually};
use tokio::time::{Instant, sleep_until};

const SENDS_IN_FLIGHT: usize = 64;

#[derive(Default)]
pub(crate) struct Load {
    /// Events go to each in turn.
    pub(crate) inlets: RefCell<Vec<Inlet>>,
    /// The ids that got 202.
    pub(crate) accepted: RefCell<Vec<String>>,
}

impl Load {
    /// Sends the events `PREFIX-0`, `PREFIX-1` and so on, once each, until `work` ends.
    pub(crate) async fn during(
        &self,
        prefix: &str,
        per_second: u32,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let start = Instant::now();
        let sending = stream::iter(0..).for_each_concurrent(SENDS_IN_FLIGHT, async |number| {
            sleep_until(start + Duration::from_secs(1) * number / per_second).await;
            self.send(format!("{prefix}-{number}"), number as usize).await;
        });
        tokio::select! {
            () = sending => bail!("the load ran out of ids"),
            result = work => result,
        }
    }

    /// Waits until this many more events have been accepted.
    pub(crate) async fn wait_accepted(&self, more: usize) -> Result<()> {
        let goal = self.accepted.borrow().len() + more;
        eventually("events to be accepted", async || {
            let count = self.accepted.borrow().len();
            ensure!(count >= goal, "{count} of {goal}");
            Ok(())
        })
        .await
    }

    async fn send(&self, id: String, turn: usize) {
        let inlet = {
            let inlets = self.inlets.borrow();
            inlets[turn % inlets.len()].clone()
        };
        let answer = inlet.post(Message::event(&id).without("partitionkey")).await;
        if answer.is_ok_and(|answer| answer.status == 202) {
            self.accepted.borrow_mut().push(id);
        }
    }
}
