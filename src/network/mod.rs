//! Connects this router to others: links, routes, announcements, lanes and retained values.
//!
//! [`Network`] is a state machine with no socket and no clock: chunks and ticks go in, and chunks
//! come out. [`Links`] drives it over gRPC, and the simulation drives it over made-up wires. Any
//! frame between routers may be lost, delayed or overtaken. Lanes and announcements notice that
//! from end to end, so a router that relays their frames keeps no state for them.
//!
//! A module uses only those below it in this table. [`Network`] itself lies just below `driver`.
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | Sockets, timers and the handshake |
//! | `lanes` | Carries messages to another router, exactly once and in order |
//! | `hubs` | Lets a hub keep the messages for a router that is away |
//! | `tunnels` | Streams of bytes to any router, for remote administration |
//! | `retained` | Copies retained values between routers |
//! | `announcements` | Tells other routers what this one's subscriptions want |
//! | `routing` | Chooses a path to each router |
//! | `outages` | Remembers since when each router has been unreachable |
//! | `neighbours` | The table of links, through which the modules above send their frames |
//! | `link` | One link: what it sends next, how fast, and whether it is alive |
//! | `window`, `repeats`, `signal` | The congestion window; when frames are repeated; wake-ups from the broker |
//! | `wire`, `ids`, `error` | Encoding and checking frames; the types that all share |

mod announcements;
mod driver;
mod error;
mod hubs;
mod ids;
mod lanes;
mod link;
mod neighbours;
mod outages;
mod repeats;
mod retained;
mod routing;
mod signal;
mod tunnels;
mod window;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

pub use driver::{ConnectorProblem, ConnectorStatus, Links, TunnelStream};
pub use error::LinkError;
pub use hubs::Deposits;
pub use ids::{LinkId, Peer, Route};
pub use link::{Arrival, Framing, LinkStatus, Reassembly};
pub use outages::Outage;
pub use tunnels::TunnelError;

use crate::broker::{Broker, QueueKind};
use crate::message::{Millis, Now, Uptime};
use crate::names::RouterName;
use crate::proto::link::{Chunk, Routed, frame, routed};
use crate::store::{Key, Mutation, StoreError, Ticket, Urgency};
use announcements::{AnnouncementReceiver, AnnouncementSender};
use lanes::{LaneReceivers, LaneSenders};
use link::Link;
use neighbours::Neighbours;
use outages::Outages;
use retained::RetainedExchange;
use signal::{Signal, Signals};
use tunnels::Tunnels;

/// How often [`Network::tick`] must be called. Every timer counts ticks, so setting the clock or
/// pausing the process fires no timer.
pub const TICK: Duration = Duration::from_millis(500);

const MAX_ADVERTISING_PER_TICK: usize = 10_000;

/// One router's part in the network. It passes each frame, tick and signal to the part that handles
/// it.
pub struct Network {
    broker: Arc<Broker>,
    neighbours: Neighbours,
    /// The chosen route to each reachable router.
    routes: BTreeMap<RouterName, Route>,
    outages: Outages,
    announcement_sender: AnnouncementSender,
    announcement_receiver: AnnouncementReceiver,
    retained: RetainedExchange,
    lane_senders: LaneSenders,
    lane_receivers: LaneReceivers,
    tunnels: Tunnels,
    signals: Arc<Signals>,
    /// Raises [`Signal::BrokerEvents`].
    events_waker: Waker,
    /// Raises [`Signal::Cluster`].
    cluster_waker: Waker,
    next_link: u64,
    /// How many routes have been looked at since the last tick, to advertise them.
    advertising_work: usize,
    has_unadvertised_change: bool,
}

impl Network {
    /// `run` is a random number that tells this run of the router from every other.
    pub fn new(broker: Arc<Broker>, run: u64) -> Result<Self, StoreError> {
        let me = Peer {
            name: broker.config().name.clone(),
            incarnation: broker.store().incarnation(),
            run,
        };
        let signals = Arc::new(Signals::default());
        let events_waker = signals.waker(Signal::BrokerEvents);
        let cluster_waker = signals.waker(Signal::Cluster);
        events_waker.wake_by_ref();
        cluster_waker.wake_by_ref();
        Ok(Self {
            neighbours: Neighbours::new(me),
            routes: BTreeMap::new(),
            outages: Outages::recover(broker.store().clone()),
            announcement_sender: Default::default(),
            announcement_receiver: Default::default(),
            retained: Default::default(),
            lane_senders: LaneSenders::recover(broker.clone())?,
            lane_receivers: Default::default(),
            tunnels: Default::default(),
            broker,
            signals,
            events_waker,
            cluster_waker,
            next_link: 0,
            advertising_work: 0,
            has_unadvertised_change: false,
        })
    }

    pub fn me(&self) -> &Peer {
        &self.neighbours.me
    }

    pub fn routes(&self) -> &BTreeMap<RouterName, Route> {
        &self.routes
    }

    /// Since when each unreachable router has been so. An outage counts from the first call after
    /// its route was lost, so call this at every tick.
    pub fn outages(&mut self, now: Millis) -> &BTreeMap<RouterName, Outage> {
        self.outages.date(now)
    }

    /// Since when each reachable router has been so, as of the last call of [`Self::outages`].
    pub fn reachable_since(&self) -> &BTreeMap<RouterName, Millis> {
        self.outages.reachable_since()
    }

    /// The hubs that this router has stored messages at, by the messages' destination.
    pub fn deposits(&self) -> &BTreeMap<RouterName, Deposits> {
        self.lane_senders.ways.deposits()
    }

    /// The hub that a message for `router` would go to or wait for, even if none has yet.
    pub fn hub_for(&self, router: &RouterName) -> Option<Deposits> {
        self.lane_senders.ways.hub_for(router, &self.routes)
    }

    pub fn links(&self) -> Vec<LinkStatus> {
        self.neighbours.links.values().map(Link::status).collect()
    }

    /// The links between other routers, as far as the routes that neighbours advertise show them.
    pub fn distant_links(&self) -> BTreeSet<[&RouterName; 2]> {
        let paths = self
            .neighbours
            .links
            .values()
            .flat_map(|link| &link.learned_routes)
            .map(|route| &route.path);
        let pairs = paths.flat_map(|path| path.iter().zip(path.iter().skip(1)));
        pairs
            .map(|(a, b)| [a.min(b), a.max(b)])
            .filter(|pair| !pair.contains(&&self.me().name))
            .collect()
    }

    /// Whether this router has all that a reachable router has announced, and that router is still
    /// announcing.
    pub fn has_announcements_from(&self, router: &RouterName) -> bool {
        self.announcement_receiver.has_announcements_from(router)
    }

    /// The routers to which neighbours advertise only routes that exceed this router's hop limit.
    pub fn beyond_hop_limit(&self) -> impl Iterator<Item = &RouterName> {
        let advertised = self
            .neighbours
            .links
            .values()
            .flat_map(|link| &link.learned_routes)
            .map(|route| &route.peer.name);
        advertised.filter(|name| !self.routes.contains_key(*name) && **name != self.me().name)
    }

    /// Adds a link to a neighbour that has proved who it is. A second link to the same neighbour is
    /// kept as a standby, so two routers may dial each other.
    pub fn link_up(
        &mut self,
        peer: Peer,
        address: String,
        framing: Framing,
    ) -> Result<LinkId, LinkError> {
        let is_namesake = |route: &Route| match route.path.len() {
            1 => route.peer != peer,
            // A route to the router's previous run may outlast a restart by a moment.
            _ => route.peer.incarnation != peer.incarnation,
        };
        if peer.name == self.me().name || self.routes.get(&peer.name).is_some_and(is_namesake) {
            return Err(LinkError::NameInUse(peer.name));
        }
        self.next_link += 1;
        let id = LinkId(self.next_link);
        self.neighbours.add(id, Link::new(peer, address, framing));
        self.choose_routes();
        Ok(id)
    }

    /// Whether a link still exists. [`Self::tick`] takes down a link that has been silent for too
    /// long, without a call to [`Self::link_down`] from outside.
    pub fn is_up(&self, id: LinkId) -> bool {
        self.neighbours.links.contains_key(&id)
    }

    pub fn link_down(&mut self, id: LinkId) {
        if let Some(mut link) = self.neighbours.remove(id) {
            link.wake();
            self.choose_routes();
        }
    }

    /// Notes that a link is alive because bytes have arrived, even if they make no whole chunk yet.
    pub fn note_activity(&mut self, id: LinkId) {
        self.neighbours.links.entry(id).and_modify(|link| link.silent_ticks = 0);
    }

    /// Handles a chunk that has arrived on a link. After an error the caller must take the link
    /// down.
    pub fn receive(&mut self, id: LinkId, arrival: Arrival, now: Uptime) -> Result<(), LinkError> {
        let link = self.neighbours.links.get_mut(&id).ok_or(LinkError::Silent)?;
        link.receive(&arrival, now);
        match arrival.frame.and_then(|frame| frame.kind) {
            None => {}
            Some(frame::Kind::Routes(advertised)) => {
                link.learned_routes = routing::read_advertised(id, &link.peer, advertised)?;
                self.choose_routes();
            }
            Some(frame::Kind::Routed(routed)) => self.receive_routed(routed, now)?,
            Some(frame::Kind::Refusal(reason)) => return Err(LinkError::Refused(reason)),
            Some(frame::Kind::Hello(_) | frame::Kind::Proof(_)) => {
                return Err(LinkError::Malformed("a second handshake"));
            }
        }
        Ok(())
    }

    /// Relays a frame, or handles it if this router is its destination.
    fn receive_routed(&mut self, routed: Routed, now: Uptime) -> Result<(), LinkError> {
        let position = routed.path.iter().rposition(|name| name == self.me().name.as_str());
        let position = position.ok_or(LinkError::Malformed("a path that does not lead here"))?;
        if let Some(next) = routed.path.get(position + 1) {
            let next = wire::router_name(next)?;
            self.neighbours.relay(&next, routed);
            return Ok(());
        }
        if routed.destination_run != self.me().run {
            return Ok(());
        }
        let return_path = wire::return_path(&routed)?;
        // A report must count the lanes that were made a moment ago.
        if matches!(routed.kind, Some(routed::Kind::HubQuery(_))) {
            self.take_pending_events();
        }
        let route =
            self.routes.get(&return_path.peer.name).filter(|route| route.peer == return_path.peer);
        match (routed.kind, route) {
            (Some(routed::Kind::Data(data)), _) => {
                self.lane_receivers.receive(
                    return_path,
                    data,
                    (&self.broker, &self.routes),
                    &self.signals,
                    &mut self.neighbours,
                )?;
            }
            (Some(routed::Kind::Ack(ack)), _) => self.lane_senders.acknowledge(
                &return_path.peer.name,
                &ack,
                now,
                &mut self.neighbours,
            ),
            (Some(routed::Kind::Announcement(announcement)), Some(route)) => {
                // A full announcement shows that its origin has just found a route to this router.
                // Until then the origin has ignored requests for retained values.
                if announcement.base.is_none() {
                    self.retained.restart(route, &self.broker, &mut self.neighbours);
                }
                let (broker, neighbours) = (&self.broker, &mut self.neighbours);
                if self.announcement_receiver.receive(route, announcement, broker, neighbours)? {
                    broker.cluster.refresh();
                    self.announcement_sender.review_membership(route, broker, neighbours);
                    self.lane_senders.reroute(&route.peer.name, &self.routes, neighbours);
                    self.lane_senders.ways.query(route, neighbours);
                }
            }
            (Some(routed::Kind::Progress(progress)), Some(route)) => {
                self.broker.cluster.receive_progress(&route.peer.name, progress)
            }
            (Some(routed::Kind::Demands(demands)), Some(route)) => {
                self.broker.cluster.receive_demands(&route.peer.name, demands)
            }
            (Some(routed::Kind::Tunnel(frame)), _) => {
                self.tunnels.receive(return_path, frame, &mut self.neighbours)
            }
            (Some(routed::Kind::HubQuery(query)), _) => {
                let holdings = self.lane_senders.holdings(&return_path.peer);
                let report =
                    hubs::report(&return_path, query, holdings, &self.routes, &self.broker)?;
                self.neighbours.send(
                    &return_path.peer,
                    &return_path.path,
                    routed::Kind::HubReport(report),
                );
            }
            (Some(routed::Kind::HubReport(report)), Some(route)) => {
                for router in self.lane_senders.ways.receive(route, report, &mut self.neighbours)? {
                    self.lane_senders.reroute(&router, &self.routes, &mut self.neighbours);
                }
            }
            (Some(routed::Kind::RetainedWant(want)), Some(route)) => {
                self.retained.receive_request(route, want, &self.broker, &mut self.neighbours)?
            }
            (Some(routed::Kind::RetainedPage(page)), Some(route)) => {
                self.retained.receive_page(route, page, &self.broker, &mut self.neighbours)?
            }
            (Some(routed::Kind::Resync(request)), Some(route)) => {
                self.announcement_sender.resync(route, request, &self.broker, &mut self.neighbours)
            }
            _ => {}
        }
        Ok(())
    }

    /// The next chunk to send on a link. An error means that the link is down.
    pub fn poll_transmit(
        &mut self,
        id: LinkId,
        now: Now,
        waker: &Waker,
    ) -> Poll<Result<Chunk, LinkError>> {
        let Some(link) = self.neighbours.links.get_mut(&id) else {
            return Poll::Ready(Err(LinkError::Silent));
        };
        let chunk = link.next_chunk(now.uptime, |lane, allowance| {
            self.lane_senders.next_frame(lane, id, allowance, &self.neighbours.me, now)
        });
        if chunk.is_none() {
            link.waker = Some(waker.clone());
        }
        chunk.map_or(Poll::Pending, |chunk| Poll::Ready(Ok(chunk)))
    }

    /// Handles the signals that the broker has raised since the last call, and returns whether
    /// there were any. `waker` is woken when there are more.
    pub fn run(&mut self, waker: &Waker) -> bool {
        let signals = self.signals.take(waker);
        let busy = !signals.is_empty();
        for signal in signals {
            match signal {
                Signal::BrokerEvents => self.take_broker_events(),
                Signal::Cluster => self.run_cluster(),
                Signal::Sender(lane) => self.lane_senders.schedule(lane, &mut self.neighbours),
                Signal::Receiver(lane) => self.lane_receivers.resume(&lane, &mut self.neighbours),
            }
        }
        busy
    }

    fn run_cluster(&mut self) {
        for (router, frame) in self.broker.cluster.run(&self.cluster_waker) {
            if let Some(route) = self.routes.get(&router) {
                self.neighbours.send(&route.peer, &route.path, frame);
            }
        }
    }

    /// Takes the broker's events now, if it has raised the signal for them.
    fn take_pending_events(&mut self) {
        if self.signals.remove(&Signal::BrokerEvents) {
            self.take_broker_events();
        }
    }

    fn take_broker_events(&mut self) {
        let mut changes = self.broker.events.take(&self.events_waker);
        // A router may be known from the store, the file or a lane without ever having had a route.
        let mut known = if changes.reconfigured { self.broker.remote.names() } else { Vec::new() };
        known.extend(changes.lanes.iter().filter_map(|lane| match lane.kind() {
            QueueKind::Lane { router, .. } => Some(router.clone()),
            _ => None,
        }));
        for router in known.iter().filter(|router| !self.routes.contains_key(*router)) {
            self.outages.begin(router, &[]);
        }
        if changes.reconfigured {
            self.lane_senders.reroute_all(&self.routes, &mut self.neighbours);
        }
        for lane in changes.lanes.drain(..) {
            self.lane_senders.add(lane, &self.routes, &self.signals, &mut self.neighbours);
        }
        if changes.retained {
            self.retained.answer_waiting(&self.routes, &self.broker, &mut self.neighbours);
        }
        let reconfigured = changes.reconfigured;
        self.announcement_sender.send_changes(
            changes,
            &self.routes,
            &self.broker,
            &mut self.neighbours,
        );
        if reconfigured {
            self.choose_routes();
        }
    }

    /// Advances every timer by one [`TICK`].
    pub fn tick(&mut self) {
        let silent: Vec<LinkId> = self
            .neighbours
            .links
            .iter_mut()
            .filter_map(|(id, link)| link.tick().then_some(*id))
            .collect();
        silent.into_iter().for_each(|id| self.link_down(id));
        self.advertising_work = 0;
        if self.has_unadvertised_change {
            self.advertise_routes();
        }
        self.announcement_sender.tick(&self.routes, &mut self.neighbours);
        self.announcement_receiver.tick(&self.broker);
        self.retained.tick(&self.routes, &self.broker, &mut self.neighbours);
        self.lane_senders.tick(&self.routes, &mut self.neighbours);
        self.lane_receivers.tick();
        self.tunnels.tick(&mut self.neighbours);
        self.broker.cluster.tick();
        self.cluster_waker.wake_by_ref();
    }

    /// With many links, many changes come together, and are advertised together at the next tick.
    fn advertise_routes(&mut self) {
        self.has_unadvertised_change = self.advertising_work >= MAX_ADVERTISING_PER_TICK;
        if !self.has_unadvertised_change {
            self.advertising_work +=
                routing::advertise(&mut self.neighbours, &self.broker.config().routing);
        }
    }

    /// Chooses and advertises routes again, and tells each part about the routes that have changed.
    fn choose_routes(&mut self) {
        // Take the broker's events first. A new route gets a full announcement, and one that lacked
        // a durable made a moment ago would withdraw that durable's interest.
        self.take_pending_events();
        let settings = &self.broker.config().routing;
        let chosen = routing::choose(&self.neighbours, &self.routes, settings);
        self.advertise_routes();
        let before = std::mem::replace(&mut self.routes, chosen);
        for (name, lost) in before.iter().filter(|(name, _)| !self.routes.contains_key(*name)) {
            tracing::info!(router = %name, "route lost");
            self.outages.begin(name, &lost.path);
            self.announcement_sender.forget(name);
            self.announcement_receiver.forget(name, "the route to it was lost", &self.broker);
            self.lane_senders.reroute(name, &self.routes, &mut self.neighbours);
        }
        for (name, route) in
            self.routes.iter().filter(|(name, route)| before.get(*name) != Some(route))
        {
            tracing::info!(router = %name, path = route.path.iter().map(RouterName::as_str).collect::<Vec<_>>().join(" > "), "route found");
            self.outages.end(name);
            if before.get(name).is_some_and(|old| old.peer != route.peer) {
                self.announcement_receiver.forget(name, "it restarted", &self.broker);
            }
            self.announcement_sender.send_full(route, &self.broker, &mut self.neighbours);
            self.announcement_receiver.request_full_unless_known(route, &mut self.neighbours);
            self.retained.restart(route, &self.broker, &mut self.neighbours);
            self.lane_senders.reroute(name, &self.routes, &mut self.neighbours);
        }
        if before != self.routes {
            self.tunnels.follow_routes(&self.routes, &mut self.neighbours);
            self.broker.cluster.set_routed(self.routes.keys().cloned().collect());
            self.cluster_waker.wake_by_ref();
        }
    }

    /// Deletes all that is kept about a router that is gone for good, including its lanes. It
    /// returns `None` if nothing was kept.
    pub fn forget_router(&mut self, router: &RouterName) -> Result<Option<Ticket>, StoreError> {
        let marks: Vec<Key> = self.lane_receivers.forget(router, &self.broker)?;
        self.outages.forget(router);
        let had_records = self.lane_senders.ways.forget(router) || !marks.is_empty();
        self.lane_senders.reroute_all(&self.routes, &mut self.neighbours);
        let was_known = self.broker.remote.forget(router).is_some();
        self.broker.cluster.forget(router);
        let ticket = self
            .broker
            .store()
            .journal()
            .submit(marks.into_iter().map(Mutation::Delete), Urgency::Immediate);
        Ok((was_known || had_records).then_some(ticket))
    }
}
