mod falling_behind;
mod producers;
mod subscriptions;
