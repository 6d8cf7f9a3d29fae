//! The one interface through which every protocol reaches the broker.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::commits::Commits;
use super::producer::{Producer, Producers};
use super::resends::Resends;
use super::session::Session;
use super::subscriber::Subscriber;
use super::temporary::{Temporary, TemporaryKind};
use super::transaction::{Transaction, Transactions};
use super::xa::Branches;
use crate::access::{Identity, Refused, Rights};
use crate::broker::access::{
    ClientIdClaim, ClientIdUse, ClientRegistration, ConnectedClients, ConnectionSlot,
    DeliveryCheck, LoginError, Logins, RequiredRight,
};
use crate::broker::cluster::{Cluster, Lookup, LookupError};
use crate::broker::directory::Directory;
use crate::broker::drops::DropReason;
use crate::broker::error::BrokerError;
use crate::broker::publish::{DeadLetterReason, Pipeline, PublicationBuilder, Publisher};
use crate::broker::queue::{HeldDeliveries, NamedQueues, ReadMode};
use crate::broker::subscriptions::{
    KnownRouters, Resumable, SessionError, SessionRequest, Sharing, SubscriptionSpec, Subscriptions,
};
use crate::config::Config;
use crate::message::{Millis, Now};
use crate::names::{BadName, ClientId, DurableName};
use crate::selector::Selector;
use crate::store::Ticket;
use crate::topic::{QueueAddress, parse_share};

/// What clients can do. Each call checks the client's rights, so a protocol checks none.
pub struct ClientApi {
    pub(in crate::broker) cluster: Arc<Cluster>,
    pub(in crate::broker) pipeline: Arc<Pipeline>,
    pub(in crate::broker) logins: Arc<Logins>,
    pub(in crate::broker) connections: Arc<ConnectedClients>,
    pub(in crate::broker) producers: Arc<Producers>,
    pub(in crate::broker) transactions: Arc<Transactions>,
    pub(in crate::broker) branches: Arc<Branches>,
    pub(in crate::broker) resends: Arc<Resends>,
    pub(in crate::broker) directory: Arc<Directory>,
    pub(in crate::broker) commits: Commits,
}

/// The router, and connections to it.
impl ClientApi {
    pub fn config(&self) -> Arc<Config> {
        self.pipeline.routes.config.get()
    }

    pub fn commits(&self) -> &Commits {
        &self.commits
    }

    /// A random number that stays the same for as long as the router keeps its data.
    pub fn incarnation(&self) -> u64 {
        self.commits.0.incarnation().0
    }

    /// A number that changes whenever the router restarts or gets a new leader.
    pub fn run(&self) -> u64 {
        self.commits.0.run()
    }

    /// Logs a client in. `claim` is who the client says it is; its user is empty if it names none.
    pub async fn log_in(
        &self,
        claim: Identity,
        password: Option<&[u8]>,
    ) -> Result<Identity, LoginError> {
        self.logins.log_in(claim, password).await
    }

    /// Logs in a client that has answered a challenge, and has not sent its password. `is_sent` says
    /// whether the answer was made with a given password, which is empty for none.
    pub fn log_in_by_challenge(
        &self,
        claim: Identity,
        is_sent: impl Fn(&str) -> bool,
    ) -> Result<Identity, LoginError> {
        self.logins.log_in_by_challenge(claim, is_sent)
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Reads the id that a client of gRPC, AMQP or SMQP has given.
    ///
    /// SwiftMQ's clients write their id as `id@router`, while many others put their host after the
    /// `@`. Only a router's name is left out, so `app@host1` and `app@host2` are two clients.
    pub fn client_id(&self, text: &str) -> Result<ClientId, BadName> {
        let id = ClientId::new(text)?;
        Ok(match id.suffix() {
            Some(suffix) if self.pipeline.routes.remote.is_router(suffix) => id.without_suffix(),
            _ => id,
        })
    }

    /// Counts a connection towards its user's `max-connections`. A session takes its own slot.
    pub fn take_slot(&self, who: &Identity) -> Result<Option<ConnectionSlot>, LoginError> {
        self.logins.take_slot(who)
    }

    /// Returns `None` if another connection has the id, and either of the two wants it to itself.
    pub fn claim_client_id(&self, client: &ClientId, wanted: ClientIdUse) -> Option<ClientIdClaim> {
        self.logins.claim_client_id(client, wanted)
    }

    /// Lists a client for operators. A session registers its own.
    pub fn register(&self, who: Identity, now: Millis) -> ClientRegistration {
        self.connections.register(self.connections.numbered(who), now)
    }

    /// As [`Self::register`], for a client that may still give its id. The event that it has
    /// connected waits for [`ClientRegistration::announce`].
    pub fn register_unannounced(&self, who: Identity, now: Millis) -> ClientRegistration {
        self.connections.register_unannounced(self.connections.numbered(who), now)
    }
}

/// Publishing.
impl ClientApi {
    pub fn publisher(&self, who: impl Into<Arc<Identity>>) -> Publisher {
        self.pipeline.publisher(who)
    }

    /// Opens the producer `id`, and fences off any stream that had it. Nothing is kept for an empty id.
    pub fn producer(
        &self,
        who: impl Into<Arc<Identity>>,
        id: &str,
    ) -> Result<Producer, BrokerError> {
        self.producers.open(&self.pipeline, who.into(), id)
    }

    /// Begins a transaction, whose sends are routed as those of `who`.
    pub fn transaction(&self, who: impl Into<Arc<Identity>>) -> Transaction {
        Transaction::new(self.transactions.clone(), who.into())
    }

    pub fn branches(&self) -> &Arc<Branches> {
        &self.branches
    }

    pub fn resends(&self) -> &Arc<Resends> {
        &self.resends
    }

    /// Starts a publication whose messages are checked against `publisher`'s rights.
    pub fn publication_by(&self, publisher: &Publisher) -> PublicationBuilder<'_> {
        self.pipeline.publication_by(publisher)
    }

    /// Counts refused messages whose publisher cannot be told. Returns whether they are the router's
    /// first, and so worth a line in the log.
    pub fn count_silent_refusals(&self, count: u64) -> bool {
        self.pipeline.routes.queues.drops().add(DropReason::Refused, count)
    }

    /// Whether this router has a named or temporary queue, or a temporary topic, of that name.
    pub fn has_queue(&self, name: &str) -> bool {
        self.pipeline.routes.named_queues.contains(name)
    }

    /// Whether a message for that address would have somewhere to go.
    pub fn is_reachable(&self, address: QueueAddress<'_>) -> bool {
        match address.seen_from(self.config().name.as_str()).router {
            None => self.has_queue(address.name),
            Some(router) => {
                !address.is_reserved() && self.pipeline.routes.remote.known(router).is_some()
            }
        }
    }
}

/// Consuming.
impl ClientApi {
    fn subscriptions(&self) -> &Arc<Subscriptions> {
        &self.pipeline.subscriptions
    }

    /// In a cluster, the subscriber's ticket then also waits until the other members know of it.
    fn announced(&self, mut subscriber: Subscriber) -> Subscriber {
        subscriber.ticket = self.cluster.confirm(subscriber.ticket);
        subscriber
    }

    /// Starts a non-durable.
    pub fn subscribe(
        &self,
        who: impl Into<Arc<Identity>>,
        spec: SubscriptionSpec,
    ) -> Result<Subscriber, Refused> {
        let non_durables = &self.subscriptions().non_durables;
        let check = non_durables.authorize(who.into(), &spec)?;
        let consumer = non_durables.start(spec, check);
        Ok(self.announced(Subscriber::of_non_durable(consumer, self.subscriptions(), None)))
    }

    /// Starts or joins a non-durable whose messages are shared out among its consumers.
    pub fn subscribe_shared(
        &self,
        who: Arc<Identity>,
        name: DurableName,
        spec: SubscriptionSpec,
    ) -> Result<Subscriber, BrokerError> {
        let non_durables = &self.subscriptions().non_durables;
        let check = non_durables.authorize(who, &spec)?;
        let consumer = non_durables.join(&name, spec, check)?;
        Ok(self.announced(Subscriber::of_non_durable(consumer, self.subscriptions(), Some(name))))
    }

    fn resumable(&self, durable: &DurableName) -> Resumable {
        Resumable::Durable(self.subscriptions().durables.resolve(durable))
    }

    /// In a cluster, brings one of the client's durables to this router from any other member. That
    /// must be ready before the durable is opened as unshared, resumed or deleted. The caller keeps
    /// `lookup` between the calls, and drops it once it has done so.
    pub fn poll_durable(
        &self,
        lookup: &mut Option<Lookup>,
        who: &Identity,
        name: &DurableName,
        waker: &Waker,
    ) -> Poll<Result<(), BrokerError>> {
        self.cluster.poll_lookup(lookup, || self.resumable(name), (who, false), waker).map_err(
            |error| match error {
                LookupError::NotAuthorized => Refused::NotAuthorized.into(),
                LookupError::Superseded => BrokerError::has_other_consumers(name),
            },
        )
    }

    /// Opens one of the client's durables.
    ///
    /// If there is none, or one with another `spec`, this starts an empty one. With no `spec` it
    /// only resumes, and then the durable may be shared or unshared. An exclusive consumer takes
    /// the durable over from any others. A shared durable cannot change while it has consumers.
    pub fn subscribe_durable(
        &self,
        who: impl Into<Arc<Identity>>,
        name: DurableName,
        spec: Option<SubscriptionSpec>,
        sharing: Sharing,
    ) -> Result<Subscriber, BrokerError> {
        let opening = self.cluster.opening(|| self.resumable(&name), false, None);
        let consumer =
            self.subscriptions().durables.open(&who.into(), &name, spec, sharing, opening)?;
        Ok(self.announced(Subscriber::of_queue(consumer, &self.commits.0)))
    }

    /// Fails if the durable has a consumer that a new one would take it over from.
    pub fn check_durable_is_unused(&self, name: &DurableName) -> Result<(), BrokerError> {
        let durable = self.subscriptions().durables.get(name);
        match durable.is_some_and(|durable| durable.queue.would_be_taken_over()) {
            true => Err(BrokerError::has_other_consumers(name)),
            false => Ok(()),
        }
    }

    /// What a durable subscribes to, if it exists.
    pub fn durable_spec(&self, name: &DurableName) -> Option<SubscriptionSpec> {
        self.subscriptions().durables.get(name).map(|durable| durable.spec.clone())
    }

    /// Deletes one of the client's durables with its messages, and disconnects its consumers.
    pub fn unsubscribe(&self, who: &Identity, name: &DurableName) -> Result<Ticket, BrokerError> {
        self.subscriptions().durables.unsubscribe(who, name, |_| Ok(()))
    }

    /// As [`Self::unsubscribe`], but it fails if the durable has more consumers than the caller's own.
    pub fn unsubscribe_if_unused(
        &self,
        who: &Identity,
        name: &DurableName,
        own_consumers: usize,
    ) -> Result<Ticket, BrokerError> {
        self.subscriptions().durables.unsubscribe(who, name, |queue| {
            let has_others = queue.stats().consumers > own_consumers || queue.has_forwarders();
            if has_others { Err(BrokerError::has_other_consumers(name)) } else { Ok(()) }
        })
    }

    /// Reads a named queue of this router, beside any other consumers. With the name
    /// `$share/GROUP/FILTER` it joins that shared subscription of MQTT instead.
    pub fn consume_queue(
        &self,
        who: Arc<Identity>,
        name: &str,
        selector: Option<Selector>,
        mode: ReadMode,
    ) -> Result<Subscriber, BrokerError> {
        if let Some(share) = parse_share(name) {
            let (group, pattern) =
                share.map_err(|problem| BrokerError::Invalid(problem.to_string()))?;
            if selector.is_some() || mode == ReadMode::Browse {
                return Err(BrokerError::Invalid(
                    "a consumer of $share can neither select nor browse".into(),
                ));
            }
            let (subscriptions, client) = (self.subscriptions(), who.client.clone());
            let consumer = subscriptions.sessions.join_group_alone(who, group.into(), pattern)?;
            return Ok(self.announced(Subscriber::of_group(
                consumer,
                subscriptions,
                client,
                &self.commits.0,
            )));
        }
        let authorizer = &self.pipeline.routes.authorizer;
        let right = if mode == ReadMode::Browse { Rights::BROWSE } else { Rights::GET };
        let (rules, described) = (authorizer.rules(), || NamedQueues::describe(name));
        let address = QueueAddress::parse(name).seen_from(rules.config.name.as_str());
        if !rules.allows_on_queue(&who, right, address.name) {
            let refused = Refused::NotAuthorized;
            authorizer
                .log_refusal(|| format!("{refused}: {who} lacks {right} on the {}", described()));
            return Err(refused.into());
        } else if address.router.is_some() {
            let problem = format!("the {} can be read only on its own router", described());
            return Err(BrokerError::Invalid(problem));
        }
        let queue = self.pipeline.routes.named_queues.get_for_consumer(address.name)?;
        let check = DeliveryCheck::new(who, RequiredRight::Queue(address.name.into(), right));
        Ok(Subscriber::of_queue(queue.join(selector, mode)?.with_check(check), &self.commits.0))
    }

    /// Makes a temporary queue or topic. Its name is made from `random`, which nobody must be able
    /// to guess.
    pub fn temporary(&self, owner: Arc<Identity>, kind: TemporaryKind, random: u128) -> Temporary {
        let (name, routes) = (QueueAddress::temporary_name(random).into(), &self.pipeline.routes);
        let (queues, named_queues) = (routes.queues.clone(), routes.named_queues.clone());
        Temporary::new(kind, name, owner, queues, named_queues, self.subscriptions().clone())
    }

    /// Resumes or starts a session. If another connection has it, that one is told to end, and
    /// `waker` is woken when it has. The caller keeps `lookup` between the calls.
    pub fn poll_session(
        &self,
        request: SessionRequest,
        lookup: &mut Option<Lookup>,
        now: Now,
        waker: &Waker,
    ) -> Poll<Result<Session, SessionError>> {
        let (sessions, is_clean) = (&self.subscriptions().sessions, request.clean_start);
        sessions.authorize_will(&request)?;
        let name = || Resumable::Session(request.identity.client.clone());
        ready!(self.cluster.poll_lookup(lookup, name, (&request.identity, is_clean), waker))
            .map_err(|error| match error {
                LookupError::NotAuthorized => Refused::NotAuthorized.into(),
                LookupError::Superseded => SessionError::Superseded,
            })?;
        let opening = self.cluster.opening(name, is_clean, Some(now.wall));
        let identity = self.connections.numbered(Arc::unwrap_or_clone(request.identity));
        let request = SessionRequest { identity, ..request };
        let opened = ready!(sessions.poll_open(request, opening, now, waker));
        *lookup = None;
        let mut opened = opened?;
        // Nothing that the client says now may pass the will of its earlier connection.
        opened.ticket = opened.ticket.max(self.pipeline.publish_due_wills(now.wall));
        let registration = self.connections.register(opened.attachment.identity.clone(), now.wall);
        Poll::Ready(Ok(Session::new(self.pipeline.clone(), opened, registration, now)))
    }

    /// For a session that has got new filters under `ticket`: a ticket that also waits until the
    /// other members of the cluster know of them.
    pub fn confirm_filters(&self, ticket: Ticket) -> Ticket {
        self.cluster.confirm(ticket)
    }

    /// Settles messages that their consumer turns down. From a named queue or a durable they become
    /// dead letters, and from any other queue they are dropped.
    pub fn reject(&self, held: HeldDeliveries, reason: DeadLetterReason) -> Ticket {
        self.pipeline.dead_letters.reject(held, reason)
    }
}
