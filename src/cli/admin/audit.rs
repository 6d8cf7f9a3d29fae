//! `martlet audit`.

use std::time::Duration;

use super::client::{AdminClient, with_query};
use super::table::table;
use crate::admin::api::{self, AuditOutcome};
use crate::cli::outcome::Outcome;
use crate::message::Millis;

#[derive(clap::Args)]
pub struct Args {
    /// Only the records with this text in them, such as a queue's or a router's name
    text: Option<String>,
    /// Only those of this user
    #[arg(long, value_name = "USER")]
    by: Option<String>,
    #[arg(long, value_enum)]
    outcome: Option<AuditOutcome>,
    /// Only those of this last stretch of time, such as 90m or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    last: Option<Duration>,
    /// Only those with a lower id, for the next page
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
    /// How many to show, the newest first
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    admin: AdminClient,
}

fn row(record: &api::AuditRecord) -> [String; 7] {
    let with = |word: &str, router: &Option<String>| {
        router.as_ref().map(|name| format!(" {word} {name}")).unwrap_or_default()
    };
    let time = jiff::Timestamp::from_millisecond(record.time_ms as i64).unwrap_or_default();
    [
        record.id.to_string(),
        format!("{time:.0}"),
        record.user.clone().unwrap_or("-".into()),
        record.from.clone() + &with("through", &record.via),
        record.action.clone() + &with("on", &record.to),
        format!("{:?}", record.outcome).to_lowercase(),
        format!("{} {}", record.details, record.note).trim().into(),
    ]
}

pub fn run(Args { text, by, outcome, last, before, limit, admin }: Args) -> Outcome<()> {
    let since_ms = last.map(|length| {
        Millis::now().0.saturating_sub(length.as_millis().try_into().unwrap_or(u64::MAX))
    });
    let search = api::AuditSearch {
        user: by,
        outcome,
        contains: text,
        since_ms,
        before,
        limit: Some(limit.into()),
    };
    admin.show(admin.get(&with_query("audit", &search)?)?, |records: &Vec<_>| {
        table(
            ["ID", "TIME", "USER", "FROM", "ACTION", "OUTCOME", "DETAILS"],
            records.iter().map(row),
        )
    })
}
