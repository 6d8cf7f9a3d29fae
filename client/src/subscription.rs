//! The description of a subscription, from which a subscriber is opened.

use crate::proto::v1::OpenSubscription;

/// Describes the messages that [`Client::subscribe`](crate::Client::subscribe) should receive: those
/// of a topic, a durable or a named queue.
///
/// ```
/// use martlet_client::Subscription;
///
/// let large_orders = Subscription::new("orders.eu").selector("total > 100").durable("billing");
/// let first_ten_jobs = Subscription::to_queue("jobs").browse(true).limit(10);
/// ```
#[derive(Clone, Debug)]
pub struct Subscription {
    pub(crate) open: OpenSubscription,
    pub(crate) limit: u64,
}

impl Subscription {
    /// Subscribes to a topic pattern, whose levels are joined by dots. Each level is an SQL `LIKE`
    /// pattern, and only the levels that both the pattern and a topic have are compared. So `orders`
    /// and `orders.%` both match `orders.eu`.
    pub fn new(topic: impl Into<String>) -> Self {
        Self {
            open: OpenSubscription {
                topic: topic.into(),
                credit: 1024,
                ..OpenSubscription::default()
            },
            limit: u64::MAX,
        }
    }

    /// Resumes a durable with the topic and selector that it has. Subscribing fails if there is no
    /// such durable.
    pub fn resuming(durable: impl Into<String>) -> Self {
        Self::new("").durable(durable)
    }

    /// Reads a named queue, and shares its messages with the queue's other consumers.
    pub fn to_queue(name: impl Into<String>) -> Self {
        let mut subscription = Self::new("");
        subscription.open.queue = name.into();
        subscription
    }

    /// Makes the subscription a durable, which keeps messages while no subscriber is connected. The
    /// client needs a [client id](crate::Client::client_id).
    ///
    /// Opening a durable with another topic, selector or `no_local` empties it. A second subscriber
    /// takes it over from the first.
    pub fn durable(mut self, name: impl Into<String>) -> Self {
        self.open.durable_name = name.into();
        self
    }

    /// Joins the shared subscription of this name, in which each message goes to one of the
    /// subscribers. All of them give the same topic and selector. It ends with the last of them.
    pub fn share(mut self, name: impl Into<String>) -> Self {
        self.open.share = name.into();
        self
    }

    /// As [`Self::share`], for a subscription that keeps messages while it has no subscriber. It is
    /// the durable `*$NAME`.
    pub fn durable_share(mut self, name: impl Into<String>) -> Self {
        self.open.durable_share = true;
        self.share(name)
    }

    /// Gets copies of a queue's messages, and leaves them there. After a lost connection the
    /// subscriber goes on from where it was, or fails if the queue has been replaced.
    pub fn browse(mut self, browse: bool) -> Self {
        self.open.browse = browse;
        self
    }

    /// Receives only the messages that match a JMS message selector, such as `total > 100`.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.open.selector = selector.into();
        self
    }

    /// Leaves out messages that are published on the same router under the same client id.
    pub fn no_local(mut self, no_local: bool) -> Self {
        self.open.no_local = no_local;
        self
    }

    /// Sets how many messages the router may send ahead. The default is 1,024.
    pub fn prefetch(mut self, messages: u32) -> Self {
        self.open.credit = messages.max(1);
        self
    }

    /// Asks for no more than this many messages in all, so the rest stay untouched.
    pub fn limit(self, messages: u64) -> Self {
        Self { limit: messages, ..self }
    }
}
