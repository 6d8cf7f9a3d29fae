//! The options with which `martlet durable create` makes an MQTT session.

use crate::admin::api;
use crate::cli::outcome::Outcome;

#[derive(clap::Args)]
pub struct SessionArgs {
    /// For 'CLIENT-ID$mqtt': an MQTT topic filter of the session. Repeat it for more
    #[arg(long = "filter", value_name = "FILTER", conflicts_with_all = ["topic", "selector"])]
    filters: Vec<String>,
    /// The QoS of the filters: once for all of them, or once for each [default: 1]
    #[arg(long, conflicts_with = "topic", value_parser = clap::value_parser!(u8).range(0..=2))]
    qos: Vec<u8>,
    /// The user that the session's client logs in as. With none, the first user who may resume the
    /// session gets it
    #[arg(long, value_name = "USER", conflicts_with = "topic")]
    owner: Option<String>,
}

impl SessionArgs {
    pub fn into_request(self, client_id: &str, no_local: bool) -> Outcome<api::NewSession> {
        if ![0, 1, self.filters.len()].contains(&self.qos.len()) {
            return Err("give --qos once for all filters, or once for each".into());
        }
        let mut qos = self.qos.into_iter().cycle();
        let filters = (self.filters.into_iter())
            .map(|filter| api::NewFilter { filter, qos: qos.next(), no_local })
            .collect();
        Ok(api::NewSession { client_id: client_id.into(), filters, owner: self.owner })
    }
}
