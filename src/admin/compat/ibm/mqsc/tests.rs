//! Runs MQSC scripts against a broker with no network.

use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::*;
use crate::broker::testing::TestBroker;
use crate::testing::seeded;

fn run(fixture: &TestBroker, script: &str) -> Vec<api::CommandOutcome> {
    let objects = Objects::of(&fixture.broker);
    let run = |catalog: &mut Catalog| Ok::<_, ()>(run_script(&objects, catalog, script, 0));
    fixture.broker.catalog.change(run).unwrap().0.commands
}

fn dumped(fixture: &TestBroker) -> String {
    dump::script(&Objects::of(&fixture.broker), &api::Dump::default()).unwrap()
}

#[test]
fn continuations_comments_quotes_and_case_are_read_as_runmqsc_reads_them() {
    let fixture = TestBroker::new("");
    let script = "* DEFINE TOPIC(NO) +\r\n\r\ndef topic (sales) +  \r\n* ALTDATE(2017-07-26) +\r\n   topicstr('sa+\n   les/it''-\n s'), descr( ) pub(disabled);\nEND\nDELETE TOPIC(SALES)";
    let outcomes = run(&fixture, script);
    assert_eq!(
        outcomes.iter().map(|outcome| (outcome.line, outcome.error.clone())).collect::<Vec<_>>(),
        [(3, None)]
    );
    assert!(dumped(&fixture).contains(
        "DEFINE TOPIC('SALES') +\n   TOPICSTR('sales/it'' s') +\n   PUB(DISABLED) +\n   REPLACE\n"
    ));
}

#[test]
fn a_command_that_fails_says_why_and_changes_nothing() {
    let fixture = TestBroker::new(
        "<swiftlet name='sys$topicmanager'><topics><topic name='d' object-name='D'/></topics></swiftlet>",
    );
    run(&fixture, "DEFINE TOPIC(A) TOPICSTR('a')\nSET DENYREC PROFILE(A) GROUP('g') AUTHADD(PUB)");
    let before = dumped(&fixture);
    let cases = [
        ("DEFINE TOPIC(A) TOPICSTR('a')", "add REPLACE"),
        ("DEFINE TOPIC(B) TOPICSTR('a/')", "has that topic string"),
        ("DEFINE TOPIC(B) TOPICSTR('b/#')", "no +, #"),
        ("DEFINE TOPIC(B) TOPICSTR(\u{2018}b\u{2019})", "typographic"),
        ("DEFINE TOPIC(B) TOPICSTR('b)", "quote is not closed"),
        ("DEFINE TOPIC(B) TOPICSTR('b') +", "script ends"),
        ("ALTER TOPIC(A) PUB(DISABLED) DEFPRTY(10)", "DEFPRTY: it must be one of"),
        ("ALTER TOPIC(A) PUB(DISABLED) COLOUR(RED)", "no keyword COLOUR"),
        ("ALTER TOPIC(A) PUB(DISABLED) PUB(ENABLED)", "twice"),
        ("ALTER TOPIC(A) TOPICSTR('b')", "cannot change"),
        ("ALTER TOPIC(D) PUB(DISABLED)", "declared at routerconfig.xml:1"),
        ("ALTER TOPIC(SYSTEM.BASE.TOPIC) PUB(ASPARENT)", "no parent"),
        ("DELETE TOPIC(A)", "deny records"),
        ("SET AUTHREC PROFILE('a') OBJTYPE(TOPIC) GROUP('g') AUTHADD(PUB)", "no topic object"),
        (
            "SET AUTHREC PROFILE(A) OBJTYPE(TOPIC) GROUP('g') AUTHADD(PUB,GET)",
            "not an authority for the type topic",
        ),
        ("DEFINE SUB(S) TOPICSTR('a') SELECTOR('a =')", "selector"),
        ("DEFINE SUB(S) TOPICSTR('a') COLOUR(5)", "no keyword COLOUR"),
        ("DEFINE CHANNEL(C) PASSWORD('hunter2')", "no such command"),
    ];
    for (command, cause) in cases {
        let outcome = run(&fixture, command).remove(0);
        assert!(
            outcome.error.as_ref().is_some_and(|error| error.contains(cause)),
            "{command}: {outcome:?}"
        );
        assert!(!format!("{outcome:?}").contains("hunter2"));
        assert_eq!(dumped(&fixture), before, "{command}");
    }
}

#[test]
fn a_dump_with_any_names_in_it_reproduces_itself_and_survives_a_restart() {
    let name = || "[a-cA'()+;$é -]{1,5}".prop_map(|name| script::quote(&name).unwrap());
    let command = (0..6, name(), name(), name()).prop_map(|(kind, a, b, c)| match kind {
        0 | 1 => format!("DEFINE TOPIC({a}) TOPICSTR({b}) DESCR({c}) DEFPRTY(3)\nSET DENYREC PROFILE({a}) PRINCIPAL({c}) AUTHADD(SUB)"),
        2 => format!("SET AUTHREC PROFILE({a}) OBJTYPE(QUEUE) GROUP({b},{c}) AUTHADD(ALL) AUTHRMV(PUT)"),
        3 => format!("SET AUTHREC PROFILE('**') OBJTYPE(TOPIC) PRINCIPAL({a}) AUTHADD(NONE)"),
        4 => format!("DEFINE SUB({a}) TOPICSTR({b}) WSCHEMA(DOTTED) SELECTOR('a = ''+'' ') NOLOCAL(YES)"),
        _ => format!("ALTER TOPIC(SYSTEM.BASE.TOPIC) CUSTOM({a}) USEDLQ(NO)"),
    });
    let property = |commands: Vec<String>| {
        let (mut first, second) = (TestBroker::new(""), TestBroker::new(""));
        run(&first, &commands.join("\n"));
        let dump = dumped(&first);
        prop_assert!(run(&second, &dump).iter().all(|outcome| outcome.error.is_none()), "{dump}");
        prop_assert_eq!(&dumped(&second), &dump);
        first.commit();
        first.crash();
        prop_assert_eq!(dumped(&first), dump);
        Ok(())
    };
    TestRunner::new(seeded(200)).run(&prop::collection::vec(command, 0..12), property).unwrap();
}

#[test]
fn no_script_panics() {
    let word = prop::sample::select(
        &[
            "DEF ", "DIS ", "SET ", "TOPIC", "TPSTATUS", "SUB", "AUTHREC", "(", ")", "'", "+\n",
            "-\n", "\n", "\r", "*", "#", " ", "é", "/", "ALL", "TOPICSTR",
        ][..],
    );
    let fixture = TestBroker::new("");
    let property = |words: Vec<&str>| {
        let script = words.concat();
        prop_assert!(
            run(&fixture, &script).iter().all(|outcome| (1..=script.len()).contains(&outcome.line))
        );
        Ok(())
    };
    TestRunner::new(seeded(3000)).run(&prop::collection::vec(word, 0..14), property).unwrap();
}

#[test]
fn no_qualifier_that_narrows_a_command_is_ignored() {
    let fixture = TestBroker::new("");
    let script = "DEFINE QLOCAL(Q) MAXDEPTH(5)\nDEFINE SUB(S) TOPICSTR('a')\n\
                  SET AUTHREC OBJTYPE(QMGR) GROUP('g') AUTHADD(CONNECT)";
    assert!(run(&fixture, script).iter().all(|outcome| outcome.error.is_none()));
    let before = dumped(&fixture);
    for (command, remark) in [
        ("DEFINE QLOCAL(Q) REPLACE NOREPLACE", "exists"),
        ("DEFINE SUB(S) TOPICSTR('b') REPLACE NOREPLACE", "exists"),
        ("CLEAR QLOCAL(Q) WHERE(CURDEPTH GT 9)", "no keyword WHERE"),
        ("DELETE SUB(S) DEST(Q)", "no keyword DEST"),
        ("DELETE AUTHREC OBJTYPE(QMGR) GROUP('g') AUTHRMV(INQ)", "no keyword AUTHRMV"),
        ("DELETE AUTHREC PROFILE('other') OBJTYPE(QMGR) GROUP('g')", "no profile"),
        ("SET AUTHREC PROFILE('@class') OBJTYPE(QMGR) GROUP('g') AUTHRMV(ALL)", "no effect"),
    ] {
        let outcome = run(&fixture, command).remove(0);
        assert!(format!("{outcome:?}").contains(remark), "{command}: {outcome:?}");
        assert_eq!(dumped(&fixture), before, "{command}");
    }
}

#[test]
fn the_attributes_of_delivery_survive_alter_and_a_dump() {
    let (first, second) = (TestBroker::new(""), TestBroker::new(""));
    let script = "DEFINE QLOCAL(A) BOQNAME(FAILED) NOSHARE CUSTOM('ack-timeout(30000) CAPEXPRY(5)')\n\
                  ALTER QLOCAL(A) MAXDEPTH(7) CUSTOM('Duplicate-Window(9)')\n\
                  DEFINE QLOCAL(B) DEFSOPT(EXCL) BOQNAME(FAILED)\n\
                  ALTER QLOCAL(B) DEFSOPT(SHARED) BOQNAME(' ')\n\
                  DEFINE QLOCAL(C) CUSTOM('consumer-mode(activestandby) redelivery-multiplier(1.5)')\n\
                  ALTER QLOCAL(C) SHARE";
    let outcomes = run(&first, script);
    assert!(outcomes.iter().all(|outcome| outcome.error.is_none()), "{outcomes:?}");
    assert!(format!("{:?}", outcomes[0]).contains("CAPEXPRY(5)"));
    run(&second, &dumped(&first));
    for (queue, expected) in [
        (
            "A",
            "consumer-mode=exclusive ack-timeout=30000 duplicate-window=9 dead-letter-queue=FAILED",
        ),
        ("B", ""),
        ("C", "redelivery-multiplier=1.5 consumer-mode=activestandby"),
    ] {
        for fixture in [&first, &second] {
            let values = fixture.broker.named_queues.get(queue).unwrap().1.delivery.values();
            let values = Vec::from_iter(values.map(|(name, value)| format!("{name}={value}")));
            assert_eq!(values.join(" "), expected);
        }
    }
    let before = dumped(&first);
    for (command, cause) in [
        ("ALTER QLOCAL(A) SHARE CUSTOM('ack-timeout(soon)')", "ack-timeout: it must be"),
        ("ALTER QLOCAL(A) BOQNAME('a@b')", "BOQNAME: a queue's name"),
        ("ALTER QLOCAL(A) DEFSOPT(SOME)", "SHARED or EXCL"),
    ] {
        assert!(run(&first, command).remove(0).error.unwrap().contains(cause), "{command}");
        assert_eq!(dumped(&first), before);
    }
}
