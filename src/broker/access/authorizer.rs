//! The access rules that are in force, and the log of what they refuse.
//!
//! A client learns only that it is not authorized. The log says why, at a bounded rate, so a flood
//! of refusals cannot fill the disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::access::{Action, Catalog, DecisionTrace, Identity, Refused, Rules, Target};
use crate::broker::lock::{RwLock, rank};
use crate::config::Config;
use crate::text::excerpt;

const MAX_LOG_LINES_PER_SECOND: u64 = 100;

/// Holds the current [`Rules`]. Every cached decision carries the generation of the rules that made
/// it, so a change of the rules takes effect with the next message.
pub struct Authorizer {
    rules: RwLock<Arc<Rules>, { rank::LEAF }>,
    generation: AtomicU64,
    refusals_this_second: AtomicU64,
}

impl Authorizer {
    /// Starts with the rules that the file declares.
    pub fn new(config: Arc<Config>) -> Self {
        let catalog = Catalog::declared_in(&config);
        Self {
            rules: RwLock::new(Arc::new(Rules::new(config, catalog))),
            generation: 1.into(),
            refusals_this_second: 0.into(),
        }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Rises whenever the rules change. A cache must read it before it reads the rules, or it could
    /// keep an old decision under the new generation.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn replace_rules(&self, rules: Arc<Rules>) {
        *self.rules.write() = rules;
        self.generation.fetch_add(1, Ordering::Release);
    }

    /// Decides whether `who` may take `action`, and logs the reason for a refusal.
    pub fn authorize(
        &self,
        who: &Identity,
        action: Action,
        target: Target<'_>,
    ) -> Result<(), Refused> {
        let rules = self.rules();
        rules.decide(who, action, target, &mut DecisionTrace::default()).inspect_err(|refused| {
            self.log_refusal(|| {
                let mut steps = DecisionTrace::recording();
                let _ = rules.decide(who, action, target, &mut steps);
                let (topic, why) = (target.slashed(), steps.last());
                format!(
                    "{refused}: {who} asked for {action} on the topic {:?}: {why}",
                    excerpt(&topic)
                )
            })
        })
    }

    /// Logs a line, unless too many refusals have been logged in this second.
    pub fn log_refusal(&self, line: impl FnOnce() -> String) {
        if self.refusals_this_second.fetch_add(1, Ordering::Relaxed) < MAX_LOG_LINES_PER_SECOND {
            tracing::warn!("{}", line());
        }
    }

    /// Lets refusals be logged again, and says how many were left out. Call it once a second.
    pub fn reset_log_limit(&self) {
        let refusals = self.refusals_this_second.swap(0, Ordering::Relaxed);
        if refusals > MAX_LOG_LINES_PER_SECOND {
            tracing::warn!("{} more refusals were not logged", refusals - MAX_LOG_LINES_PER_SECOND);
        }
    }
}
