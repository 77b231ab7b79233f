//! What the controller tells the data plane: numbered revisions, and the table they build.

mod route;
mod table;

pub use route::{
    BrokerRoute, Delivery, Endpoint, RetryPolicy, Revision, Rule, RuleVersion, TriggerRoute, Uid,
};
pub use table::{Change, RoutingTable, Triggers};
