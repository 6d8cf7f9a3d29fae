//! The settings that need a restart. A reload applies every setting that this file does not name.

use super::listener::Listener;
use super::replica::ReplicaSettings;
use super::settings::Config;

impl Config {
    /// Resets the settings that a running router cannot change to their values in `running`.
    /// Returns the names of those that differed.
    pub fn keep_fixed_settings(&mut self, running: &Self) -> Vec<&'static str> {
        let has_moved = |new: &ReplicaSettings, old: &ReplicaSettings| {
            old.instances.iter().any(|(name, old)| {
                new.instances
                    .get(name)
                    .is_some_and(|instance| !instance.listener.is_bound_as(&old.listener))
            })
        };
        let is_secured = |replica: &ReplicaSettings| {
            replica.password.is_some()
                || replica.instances.values().any(|instance| instance.listener.tls.is_some())
        };
        let replica = match (&self.replica, &running.replica) {
            (Some(new), Some(old))
                if !has_moved(new, old) && is_secured(new) >= is_secured(old) =>
            {
                None
            }
            _ => keep(&mut self.replica, &running.replica, "sys$hacontroller"),
        };
        let differing = [
            replica,
            keep(&mut self.name, &running.name, "the router's name"),
            keep(&mut self.routing.cluster, &running.routing.cluster, "the cluster"),
            keep(&mut self.store, &running.store, "sys$store"),
            keep_listeners(
                &mut self.grpc,
                &running.grpc,
                |listener| listener,
                "the listeners of sys$grpc",
            ),
            keep_listeners(
                &mut self.mqtt.listeners,
                &running.mqtt.listeners,
                |entry| &mut entry.listener,
                "the listeners of sys$mqtt",
            ),
            keep_listeners(
                &mut self.amqp.listeners,
                &running.amqp.listeners,
                |entry| &mut entry.listener,
                "the listeners of sys$amqp",
            ),
            keep_listeners(
                &mut self.jms.listeners,
                &running.jms.listeners,
                |entry| &mut entry.listener,
                "the listeners of sys$jms",
            ),
            keep_listeners(
                &mut self.admin.listeners,
                &running.admin.listeners,
                |listener| listener,
                "the listeners of sys$mgmt",
            ),
            keep_listeners(
                &mut self.routing.listeners,
                &running.routing.listeners,
                |entry| &mut entry.listener,
                "the listeners of sys$routing",
            ),
            keep(
                &mut self.topics.max_message_bytes,
                &running.topics.max_message_bytes,
                "max-message-size",
            ),
        ];
        differing.into_iter().flatten().collect()
    }
}

/// As `keep`, except that a listener with the same name, address and port takes on the rest of its
/// new [`Listener`].
fn keep_listeners<T: Clone + PartialEq>(
    new: &mut Vec<T>,
    running: &[T],
    listener: fn(&mut T) -> &mut Listener,
    name: &'static str,
) -> Option<&'static str> {
    let mut kept = running.to_vec();
    for bound in kept.iter_mut().map(listener) {
        if let Some(changed) = new.iter_mut().map(listener).find(|new| new.is_bound_as(bound)) {
            bound.clone_from(changed);
        }
    }
    keep(new, &kept, name)
}

/// Resets `new` to `running`, and returns `name` if the two differed.
fn keep<T: Clone + PartialEq>(
    new: &mut T,
    running: &T,
    name: &'static str,
) -> Option<&'static str> {
    (std::mem::replace(new, running.clone()) != *running).then_some(name)
}
