//! Completes the plans of a publication that meets a composite queue, a `persistence-mode` or a
//! `duplicate-window`.
//!
//! Each published segment's plan is followed by those that derive from it: one for each batch of a
//! composite queue's rewritten copies, and one for the queues that change the persistence.

use std::borrow::Cow;

use super::cache::PublishCache;
use super::composite::FanOut;
use super::duplicates::Digest;
use super::persistence::{class_in, converted};
use super::plan::{Plan, Role};
use super::route::{Origin, RouteFinder};
use crate::message::Stamp;
use crate::names::ClientId;

/// A larger batch is not stored in both persistences, since the two would not fit a Raft entry. All
/// its copies are then persistent.
const MAX_TWICE_STORED_BYTES: u64 = 200 << 20;

pub fn expand<'a>(
    published: Vec<Plan<'a>>,
    finder: &RouteFinder,
    origin: &Origin,
    stamp: Option<&Stamp>,
    cache: &PublishCache,
) -> Vec<Plan<'a>> {
    let rules = finder.authorizer.rules();
    let (mut fan_out, mut plans) = (FanOut::new(finder, &rules), Vec::new());
    // A composite queue's copies start at this router, so they may go on to others.
    let origin = match origin {
        Origin::Router(_) => &Origin::Client(ClientId::default()),
        client => client,
    };
    for mut plan in published {
        let copies = fan_out.expand(&mut plan);
        add(plan, &mut plans);
        for (segment, sources) in copies {
            let routes = &mut cache.bound_routes.lock();
            let mut plan = Plan::new(finder, Cow::Owned(segment), origin, stamp, routes);
            (plan.role, plan.sources) = (Role::Bound, Some(sources));
            add(plan, &mut plans);
        }
    }
    plans
}

/// Adds a plan, and after it the plan of its copies that change their persistence.
fn add<'a>(mut plan: Plan<'a>, plans: &mut Vec<Plan<'a>>) {
    for copies in &mut plan.copies {
        copies.duplicate_window = copies.queue.delivery().and_then(|queue| queue.duplicate_window);
    }
    let has_window = plan.copies.iter().any(|copies| copies.duplicate_window.is_some());
    if has_window || plan.duplicate_window.is_some() {
        let batch = &plan.segment.batch;
        let ids = batch.header_groups(0..batch.len()).flat_map(|group| {
            std::iter::repeat_n(Digest::of_message(&group.first), group.positions.len())
        });
        plan.ids = ids.collect();
    }
    let class = plan.segment.class;
    let mut changed: Vec<_> =
        plan.copies.extract_if(.., |copies| class_in(&copies.queue, class) != class).collect();
    if plan.segment.batch.tally().bytes > MAX_TWICE_STORED_BYTES
        && !changed.is_empty()
        && !plan.copies.is_empty()
    {
        match class.persistent {
            true => plan.copies.append(&mut changed),
            false => changed.append(&mut plan.copies),
        }
    }
    let twin = (!changed.is_empty()).then(|| plan.converted(converted(&plan.segment), changed));
    plan.is_wholly_converted = twin.is_some() && plan.copies.is_empty();
    plans.push(plan);
    plans.extend(twin);
}
