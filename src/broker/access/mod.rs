//! Applies the rules of [`crate::access`] to the clients of a running broker.
//!
//! | Part | Decides |
//! |---|---|
//! | [`Logins`] | Who a client is, and whether its user may have another connection |
//! | [`Authorizer`] | What a client may do, by the rules that are in force |
//! | [`DeliveryCheck`] | Whether a consumer may have the message that is leaving its queue |
//! | [`ConnectedClients`] | Nothing. It lists the clients for operators, who can tell one to end. |

mod authorizer;
mod connections;
mod delivery_check;
mod login;

pub use authorizer::Authorizer;
pub use connections::{
    ClientRegistration, ConnectedClient, ConnectedClients, ConnectionEvent, Disconnected,
};
pub use delivery_check::{DeliveryCheck, RequiredRight, Verdict};
pub use login::{ClientIdClaim, ClientIdUse, ConnectionSlot, LoginError, Logins};
