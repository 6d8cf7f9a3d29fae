//! Tests of profiles, grants and policies, on rules built from XML.

use std::sync::Arc;

use super::*;
use crate::config::{Config, Protocol};
use crate::names::ClientId;
use crate::topic::{Pattern, TopicBuf};

fn rules(authentication: &str, topics: &str) -> Rules {
    let xml = format!(
        "<router name='r'><swiftlet name='sys$authentication' authentication-enabled='true'>{authentication}</swiftlet>\
         <swiftlet name='sys$topicmanager'>{topics}</swiftlet>\
         <swiftlet name='sys$grpc'><listeners><listener name='all' port='1'/><listener name='picky' port='2' topic-policies='Z, B'/></listeners></swiftlet></router>"
    );
    let config = Arc::new(Config::parse(xml.as_bytes(), &|_| None).unwrap().0);
    Rules::new(config.clone(), Catalog::declared_in(&config))
}

fn with_policies(policies: &[&str]) -> Rules {
    let policies: String = policies
        .iter()
        .map(|attributes| format!("<topic-policy action-list='Publish,Subscribe' {attributes}/>"))
        .collect();
    rules(
        "<users><user name='ann' groups='red,blue'/></users>",
        &format!("<topic-policies>{policies}</topic-policies>"),
    )
}

fn ann(client: &str) -> Identity {
    Identity {
        user: "ann".into(),
        authenticated: true,
        client: ClientId::whole(client).unwrap(),
        listener: Some((Protocol::Grpc, "all".into())),
        address: "10.1.2.3".parse().ok(),
        ..Identity::default()
    }
}

fn may_subscribe(rules: &Rules, who: &Identity, filter: &str) -> bool {
    rules.allows(
        who,
        Action::Subscribe { durable: false },
        Target::Pattern(&Pattern::filter(filter).unwrap()),
    )
}

#[test]
fn generic_profiles_match_by_qualifier() {
    let cases = [
        ("A.?", "A.B", true),
        ("A.?", "A.BC", false),
        ("A?B", "A.B", false),
        ("A.*", "A.B", true),
        ("A.*", "A.B.C", false),
        ("A.*", "A", false),
        ("A*C", "AC", true),
        ("A.**", "A", true),
        ("A.**", "A.B.C", true),
        ("A.**", "AB", false),
        ("A.**.C", "A.C", true),
        ("A.**.C", "A.X.Y.C", true),
        ("A.**.A", "A", false),
        ("**", "A.B", true),
        ("A_%*", "A_%x", true),
        ("A_*", "AB", false),
    ];
    for (profile, name, matches) in cases {
        assert_eq!(Profile::parse(profile).unwrap().matches(name), matches, "{profile} on {name}");
    }
    assert!(["A**", "**.A.**", "A B", ""].iter().all(|bad| Profile::parse(bad).is_err()));
}

#[test]
fn only_the_most_specific_profile_of_each_entity_counts() {
    let most_specific_first =
        ["A.BC", "A.B?", "A.B*", "A.?C", "A.*", "A.*.**", "A.**", "A*.*", "?.BC", "*.BC", "**"];
    let (mut catalog, ann) = (rules("", "").catalog, Entity::user("ann"));
    for text in most_specific_first.iter().rev() {
        let profile = Profile::parse(text).unwrap();
        catalog.set_authority(Authority {
            object_type: ObjectType::TOPIC,
            profile,
            entity: ann.clone(),
            rights: Rights::NONE,
        });
        assert_eq!(
            catalog.most_specific_authority(ObjectType::TOPIC, "A.BC", &ann).unwrap().0.as_str(),
            *text
        );
    }
}

#[test]
fn a_swiftmq_grant_is_for_the_exact_name() {
    let rules = rules(
        "<users><user name='ann' group='red'/></users><groups>\
         <group name='red'><topic-grants><topic-grant name='sales.eu_west' durable-grant='false'/></topic-grants></group>\
         <group name='public'><topic-grants><topic-grant name='news' publish-grant='false'/></topic-grants></group></groups>",
        "",
    );
    let publishes = |topic| {
        rules.allows(
            &ann(""),
            Action::Publish,
            Target::Topic(TopicBuf::dotted(topic).unwrap().as_topic()),
        )
    };
    assert_eq!(
        ["sales.eu_west", "sales.euXwest", "sales", "sales.eu_west.x", "news"].map(publishes),
        [true, false, false, false, false]
    );
    let subscribes = |(pattern, durable)| {
        rules.allows(
            &ann(""),
            Action::Subscribe { durable },
            Target::Pattern(&Pattern::dotted(pattern).unwrap()),
        )
    };
    let asked = [
        ("sales.eu_west", false),
        ("sales.eu_west", true),
        ("news.%", true),
        ("news.x", false),
        ("%", false),
    ];
    assert_eq!(asked.map(subscribes), [true, false, true, false, false]);
}

#[test]
fn a_policy_compares_a_filter_as_text() {
    let rules = with_policies(&[
        "name='A' user-id='*' topic='a/*'",
        "name='B' user-id='*' topic='*/x/*z'",
        "name='C' user-id='*' topic='${$}SYS/${*}'",
    ]);
    let cases = [
        ("a/#", true),
        ("a/b/c", true),
        ("a", false),
        ("#", false),
        ("+/x/z", true),
        ("b/x/", false),
        ("$SYS/x/z", false),
        ("$SYS/*", true),
        ("$SYS/y", false),
    ];
    for (filter, admitted) in cases {
        assert_eq!(may_subscribe(&rules, &ann("c"), filter), admitted, "{filter}");
    }
}

#[test]
fn substituted_names_are_literal_and_cannot_reach_other_clients_topics() {
    let rules = with_policies(&[
        "name='A' user-id='*' topic='c/${ClientID}/*'",
        "name='B' user-id='*' topic='g/${GroupID}/${UserID}'",
        "name='C' user-id='*' topic='n/${CommonName}*'",
    ]);
    let cases = [
        ("one", "c/one/x", true),
        ("one", "c/two/x", false),
        ("+", "c/+/x", false),
        ("a/b", "c/a/b/x", false),
        ("*", "c/two/x", false),
        ("*", "c/*/x", true),
        ("", "c//x", false),
        ("%2F", "c/%2F/x", false),
        ("", "g/blue/ann", true),
        ("", "g/green/ann", false),
        ("", "n/x", false),
    ];
    for (client, filter, admitted) in cases {
        assert_eq!(may_subscribe(&rules, &ann(client), filter), admitted, "{client} on {filter}");
    }
}

#[test]
fn every_filter_of_a_policy_must_pass() {
    let certified = Identity { common_name: Some("till-7".into()), ..ann("SIL1") };
    let cases = [
        ("client-id='SIL*'", true),
        ("client-id='SIL'", false),
        ("user-id='ann'", true),
        ("user-id='an'", false),
        ("group-id='bl*'", true),
        ("group-id='green'", false),
        ("common-names='till-*'", true),
        ("common-names='x'", false),
        ("protocol='mqtt,GRPC'", true),
        ("protocol='JMS'", false),
        ("client-address='[::1], 10.1.2.0-10.1.2.3'", true),
        ("client-address='10.1.*'", true),
        ("client-address='10.1.2.4'", false),
        ("client-id='SIL*' group-id='green'", false),
    ];
    for (filters, passes) in cases {
        assert_eq!(
            may_subscribe(
                &with_policies(&[&format!("name='A' topic='*' {filters}")]),
                &certified,
                "t"
            ),
            passes,
            "{filters}"
        );
    }
    assert!(!may_subscribe(
        &with_policies(&["name='A' topic='*' common-names='*'"]),
        &ann("c"),
        "t"
    ));
}

#[test]
fn the_first_policy_by_name_or_in_the_listeners_list_supplies_the_limits() {
    let rules = with_policies(&[
        "name='Z' user-id='*' topic='t/*'",
        "name='B' user-id='*' topic='*'",
        "name='A' user-id='*' topic='t/u/*'",
    ]);
    let first = |listener: &str, topic| {
        let who = Identity { listener: Some((Protocol::Grpc, listener.into())), ..ann("c") };
        rules
            .policy(
                &who,
                PolicyAction::Publish,
                Target::Topic(TopicBuf::slashed(topic).unwrap().as_topic()),
            )
            .unwrap()
            .name
            .clone()
    };
    assert_eq!(
        [first("all", "t/u/v"), first("all", "t/v"), first("picky", "t/u/v"), first("picky", "x")],
        ["A", "B", "Z", "B"]
    );
}

#[test]
fn a_grant_for_a_queue_on_this_router_is_one_for_the_queue() {
    let grants = "<queue-grant name='q@r' browse-grant='false'/><queue-grant name='far@other'/>";
    let rules = rules(
        &format!(
            "<users><user name='ann'/></users>\
             <groups><group name='public'><queue-grants>{grants}</queue-grants></group></groups>"
        ),
        "",
    );
    let may = |right, queue| rules.allows_on_queue(&ann("c"), right, queue);
    assert!(may(Rights::PUT, "q") && may(Rights::GET, "q") && may(Rights::PUT, "far@other"));
    assert!(!may(Rights::BROWSE, "q") && !may(Rights::PUT, "q@other") && !may(Rights::GET, "far"));
}
