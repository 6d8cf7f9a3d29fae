//! IBM MQ's ways to define objects and authorities.
//!
//! | Module | Job |
//! |---|---|
//! | `racf` | Imports RACF's profiles for topics as authority records |
//! | `mqsc` | Runs MQSC scripts, and dumps the definitions as a script |
//! | `setmqaut` | The rules for changing and selecting authority records and deny records |

pub mod mqsc;
pub mod racf;
pub mod setmqaut;
