//! What the controller tells the data plane: numbered revisions, the table they build, and the
//! quotas and KafkaSinks that the table names.

mod admission;
mod attribution;
mod follower;
mod heavy;
mod moves;
mod named;
mod notes;
mod observability;
mod quota;
mod readers;
mod revisions;
mod route;
mod sink_route;
mod sinks;
mod source_route;
mod sources;
mod stamps;
mod table;
mod tokens;
mod topics;
pub mod traces;

pub use admission::{Admission, AdmissionRule};
pub use follower::Routes;
pub use heavy::{HEAVY_BYTES, step_aside_if};
pub use moves::{MOVES_JOURNAL, Move, MoveKind, MoveRequest};
pub use notes::{NoteKey, Required};
pub use observability::{Collector, Observability};
pub use quota::{Allowance, Allowances, OverQuota, Payer, Quotas, Usage};
pub use readers::Feature;
pub use revisions::RevisionWriter;
pub use route::{
    Batching, BrokerRoute, Claim, Delivery, Endpoint, Missing, Order, RetryPolicy, Revision, Rule,
    RuleVersion, Source, TriggerRoute, Uid,
};
pub use sink_route::SinkRoute;
pub use sinks::{Outbound, Sinks};
pub use source_route::{KeyType, SourceRoute};
pub use stamps::{
    ADDRESSEE_NOTE, HOPS_LEFT, MAX_FIELD_BYTES, SOURCE_ID, SOURCE_ID_NOTE, dead_letter_limit,
    record_limit,
};
pub use table::{Change, RoutingTable, Triggers};
pub use tokens::{Issuer, PublicKey, Seconds, Token, Tokens, unix_now};
pub use topics::is_topic_id;
