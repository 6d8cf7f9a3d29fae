//! `martlet explain`, which shows how the router would decide whether a user has access to a topic.

use super::client::AdminClient;
use super::table::table;
use crate::admin::api;
use crate::cli::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = ["pub", "sub", "resume"])]
    action: String,
    /// With dots, as sales.%, or with slashes, as sales/#
    topic: String,
    /// The user in question
    #[arg(long = "for", value_name = "USER")]
    for_user: String,
    /// The subscription is a durable, or that of an MQTT session that is kept
    #[arg(long)]
    durable: bool,
    /// The client's id, for topic policies
    #[arg(
        long,
        env = "MARTLET_CLIENT_ID",
        value_name = "ID",
        default_value = "",
        hide_default_value = true
    )]
    client_id: String,
    /// gRPC, MQTT, AMQP or SMQP [default: MQTT for a topic with slashes, and otherwise gRPC]
    #[arg(long, value_name = "NAME")]
    protocol: Option<String>,
    /// The client's address [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    address: Option<String>,
    /// The common name in the client's certificate
    #[arg(long, value_name = "NAME")]
    common_name: Option<String>,
    /// The listener that the client comes through [default: the protocol's first]
    #[arg(long, value_name = "NAME")]
    listener: Option<String>,
    #[command(flatten)]
    admin: AdminClient,
}

pub fn run(args: Args) -> Outcome<()> {
    let Args {
        action,
        topic,
        for_user: user,
        durable,
        client_id,
        protocol,
        address,
        common_name,
        listener,
        admin,
    } = args;
    let question = api::Question {
        action,
        topic,
        user,
        durable,
        client_id,
        protocol,
        address,
        common_name,
        listener,
    };
    admin.show(admin.post("explain", &question)?, |answer: &api::Explanation| {
        let steps = table(
            ["STEP", "FINDING"],
            answer.steps.iter().map(|step| [step.source.clone(), step.text.clone()]),
        );
        let verdict = answer
            .refusal
            .as_ref()
            .map_or("allowed".into(), |refusal| format!("refused: {refusal}"));
        let limits = answer
            .limits_from
            .as_ref()
            .map(|name| format!(", with the limits of the topic policy {name:?}"));
        format!(
            "{} on {:?}, for {}\n\n{steps}\n{verdict}{}\n",
            question.action,
            question.topic,
            answer.client,
            limits.unwrap_or_default()
        )
    })
}
