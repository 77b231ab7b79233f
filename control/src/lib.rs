//! The control plane: the standalone resource store and its API, `-f`, the Kubernetes store, and
//! the reconcilers that turn resources into logs, routes and statuses.

mod access;
mod api;
mod authorization;
mod binding;
mod config;
mod control;
mod error;
mod features;
mod filters;
mod key;
mod kubernetes;
mod live;
mod manifests;
mod ordering;
mod preview;
mod reconcile;
mod secret;
mod signer;
mod store;
mod tls;
mod topic_grants;

pub use access::{Action, Allowance, Gate, Grant, Held, Rights};
pub use api::read_body;
pub use authorization::AuthorizationMode;
pub use config::{ControlConfig, ServiceAddress};
pub use control::Control;
pub use error::{ApiError, ControlError};
pub use features::Features;
pub use kubernetes::{KubernetesAccess, KubernetesConfig, SealingSecret};
pub use live::{Observer, Survey};
pub use manifests::check_manifests;
pub use preview::preview;
pub use reconcile::PINNED_GROUP;
pub use store::FORWARD_PATH;
pub use tls::ControlTls;
pub use topic_grants::{TopicGrant, TopicGrants};
