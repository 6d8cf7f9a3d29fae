//! Tests of selectors against the JMS specification, and against a model of three-valued logic.

use proptest::prelude::*;

use super::*;
use crate::message::{Batch, BatchBuilder, Class, Field, MessageDraft, Millis, Value};
use crate::testing::seeded;
use crate::topic::TopicBuf;

/// Whether a selector is true, false or unknown, found by trying both it and its negation.
fn outcome(text: &str, fields: &[Field<'_>]) -> Option<bool> {
    let topic = TopicBuf::dotted("t").unwrap();
    let draft = MessageDraft::new(topic.as_topic(), Class::from_code(15).unwrap(), b"");
    let mut builder = BatchBuilder::default();
    builder.push(&MessageDraft { fields, time: Millis(1000), ..draft });
    let batch = builder.finish();
    let selects = |text: &str| Selector::parse(text).unwrap().unwrap().selects(&batch.get(0));
    match (selects(text), selects(&format!("NOT ({text})"))) {
        (false, false) => None,
        (plain, negated) => {
            assert_ne!(plain, negated);
            Some(plain)
        }
    }
}

#[test]
fn an_id_matches_as_it_was_sent_and_as_a_jms_client_spells_it() {
    let text = [Field::Id("m7"), Field::CorrelationId(b"c7")];
    let binary = [Field::Id("ID:AMQP_BINARY:01AB"), Field::CorrelationId(&[1, 0xab])];
    let escaped = [Field::Id("ID:AMQP_ULONG:x"), Field::CorrelationId(b"ID:AMQP_ULONG:x")];
    let cases: [(&[Field<'_>], &str, Option<bool>); 19] = [
        (&text, "JMSMessageID = 'm7' AND JMSMessageID = 'ID:AMQP_NO_PREFIX:m7'", Some(true)),
        (&text, "'ID:AMQP_NO_PREFIX:c7' = JMSCorrelationID", Some(true)),
        (&text, "JMSMessageID IN ('x', 'ID:AMQP_NO_PREFIX:m7')", Some(true)),
        (&text, "JMSMessageID LIKE 'ID:%7' AND JMSMessageID LIKE 'm_'", Some(true)),
        (&text, "JMSMessageID <> 'ID:AMQP_NO_PREFIX:m7'", Some(false)),
        (&text, "JMSMessageID = 'ID:AMQP_NO_PREFIX:c7'", Some(false)),
        (&text, "JMSMessageID LIKE '%AMQP%'", Some(false)),
        (&text, "JMSCorrelationID LIKE 'ID:%'", Some(false)),
        (&binary, "JMSMessageID = 'ID:AMQP_BINARY:01AB'", Some(true)),
        (&binary, "JMSCorrelationID = 'ID:AMQP_BINARY:01AB'", Some(true)),
        (&binary, "JMSCorrelationID LIKE 'ID:AMQP_BINARY:01%'", Some(true)),
        (&binary, "JMSCorrelationID <> 'c7' AND JMSCorrelationID NOT IN ('c7')", Some(true)),
        (&binary, "JMSCorrelationID = 'ID:AMQP_BINARY:01'", Some(false)),
        (&binary, "JMSCorrelationID = 'ID:AMQP_BINARY:01A'", Some(false)),
        (&escaped, "JMSMessageID = 'ID:AMQP_STRING:ID:AMQP_ULONG:x'", Some(true)),
        (&escaped, "JMSCorrelationID = 'ID:AMQP_STRING:ID:AMQP_ULONG:x'", Some(true)),
        (&[], "JMSMessageID = 'ID:AMQP_NO_PREFIX:'", None),
        (&[], "JMSCorrelationID NOT IN ('c7')", None),
        (&[], "JMSMessageID LIKE 'ID:%'", None),
    ];
    for (fields, selector, expected) in cases {
        assert_eq!(outcome(selector, fields), expected, "{selector}");
    }
}

#[test]
fn the_delivery_count_starts_at_one_and_is_not_the_publishers_to_set() {
    let topic = TopicBuf::dotted("t").unwrap();
    let fields = &[Field::Property("JMSXDeliveryCount", Value::Int(3))];
    let batch = Batch::from(&MessageDraft {
        fields,
        ..MessageDraft::new(topic.as_topic(), Class::default(), b"")
    });
    let parse = |text| Selector::parse(text).unwrap().unwrap();
    let (first, third) = (parse("JMSXDeliveryCount = 1"), parse("JMSXDeliveryCount - 1 = 2"));
    assert!(first.selects(&batch.get(0)) && !third.selects(&batch.get(0)));
    assert!(!first.selects_redelivery(&batch.get(0), 2));
    assert!(third.selects_redelivery(&batch.get(0), 2));
    assert!(first.uses_delivery_count() && third.uses_delivery_count());
    assert!(!parse("note = 'JMSXDeliveryCount'").uses_delivery_count());
}

#[test]
fn selectors_mean_what_jms_says() {
    let fields = [
        Field::Id("ID:1"),
        Field::Type("car"),
        Field::CorrelationId(b"c7"),
        Field::Property("weight", Value::Int(2500)),
        Field::Property("ratio", Value::Float(0.5)),
        Field::Property("colour", Value::Text("it's_blue")),
        Field::Property("digits", Value::Text("2")),
        Field::Property("größe", Value::Bool(true)),
    ];
    let true_ones = [
        "JMSType = 'car' and weight > 2499",
        "JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 7 AND JMSTimestamp = 1000",
        "JMSMessageID = 'ID:1' AND JMSCorrelationID = 'c7' AND JMSExpiration = 0",
        "colour = 'it''s_blue'",
        r"colour LIKE 'it_s\_%' ESCAPE '\'",
        r"colour NOT LIKE 'it_s\_%'",
        "colour IN ('red', 'it''s_blue') AND colour NOT IN ('red')",
        "weight BETWEEN 2500 AND 25E2 AND ratio NOT BETWEEN .6 AND 7.",
        "1 + 2 * 3 - 4 / 3 = 6 AND 10 - 2 - 3 = 5 AND -ratio = -5e-1 AND - - 2 = +2",
        "0x1F = 31 AND 017 = 15 AND 5L = 5 AND 1.5f = 1.5D AND 0xFFFFFFFFFFFFFFFFL = -1",
        "-9223372036854775808 = 9223372036854775807 + 1",
        "größe AND größe = TRUE AND (weight > 1) <> FALSE",
        "absent IS NULL AND Weight IS NULL AND weight IS NOT NULL",
        "absent = 1 OR TRUE",
        "TRUE OR FALSE AND FALSE",
        "NOT weight = 1",
    ];
    let false_ones = [
        "digits > 1",
        "digits = 2",
        "digits <> 2",
        "colour > digits",
        "weight LIKE '2%'",
        "weight IN ('2500')",
        "absent = 1 AND FALSE",
        "weight BETWEEN absent AND 1",
    ];
    let unknown_ones = [
        "absent",
        "absent = absent",
        "absent + 1 > 0",
        "absent NOT IN ('a')",
        "absent NOT LIKE 'a'",
        "absent NOT BETWEEN 1 AND 2",
        "weight / 0 = 1",
        "absent = 1 OR FALSE",
    ];
    let groups: [(&[&str], _); 3] =
        [(&true_ones, Some(true)), (&false_ones, Some(false)), (&unknown_ones, None)];
    for (texts, expected) in groups {
        for text in texts {
            assert_eq!(outcome(text, &fields), expected, "{text}");
        }
    }
}

#[test]
fn a_bad_selector_is_refused_with_its_position() {
    for (text, position, problem) in [
        ("a >", 4, "expected a value, found the end"),
        ("é = 'x", 5, "no closing quote"),
        ("a != 1", 3, "write <>"),
        ("a = \"x\"", 5, "single quotes"),
        ("a = NULL", 5, "IS NULL"),
        ("a = 1 b", 7, "found b"),
        ("(a = 1", 7, "expected )"),
        ("a + 1", 1, "expected a condition, found a number"),
        ("a < 'x'", 5, "expected a number, found a string"),
        ("a IN (1)", 7, "expected a string"),
        ("a LIKE 'x' ESCAPE 'ab'", 19, "one character"),
        ("a LIKE 'x!' ESCAPE '!'", 8, "ends in its escape"),
        ("1 IS NULL", 1, "needs a property"),
        ("a = 9223372036854775808", 5, "64 bits"),
        ("a = 09", 5, "not a valid number"),
        ("a = 1e999", 5, "not a valid number"),
        ("a = 1 = 2", 7, "found ="),
    ] {
        let error = Selector::parse(text).unwrap_err();
        assert!(error.problem.contains(problem), "{text}: {error}");
        assert_eq!(error.position, position, "{text}: {error}");
    }
}

#[test]
fn the_limits_count_bytes_and_nesting_but_not_terms() {
    let nested = |depth| format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Selector::parse(&nested(64)).is_ok());
    for deep in [nested(65), "NOT ".repeat(10_000) + "a", "-".repeat(10_000) + "a = 1"] {
        assert!(Selector::parse(&deep).unwrap_err().problem.contains("64 deep"));
    }
    assert!(Selector::parse(&" ".repeat(65_537)).unwrap_err().problem.contains("limit"));
    assert_eq!(outcome(&("FALSE OR ".repeat(7000) + "TRUE"), &[]), Some(true));
    assert_eq!(outcome(&("1+".repeat(30_000) + "1 = 30001"), &[]), Some(true));
    assert_eq!(Selector::parse(" "), Ok(None));
}

/// The model: each generated expression carries the value that it must have for these properties.
const PROPERTIES: [Field; 4] = [
    Field::Property("i", Value::Int(3)),
    Field::Property("j", Value::Int(-2)),
    Field::Property("s", Value::Text("ab")),
    Field::Property("t", Value::Bool(true)),
];

fn numbers() -> impl Strategy<Value = (String, Option<i64>)> {
    let leaf = prop_oneof![
        (0..5i64).prop_map(|n| (n.to_string(), Some(n))),
        prop::sample::select(vec![("i", Some(3)), ("j", Some(-2)), ("absent", None)])
            .prop_map(|(name, value)| (name.to_owned(), value)),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), 0..4usize, inner).prop_map(|((left, a), operator, (right, b))| {
            let apply = [i64::checked_add, i64::checked_sub, i64::checked_mul, i64::checked_div];
            let text = format!("({left} {} {right})", ["+", "-", "*", "/"][operator]);
            (text, a.zip(b).and_then(|(a, b)| apply[operator](a, b)))
        })
    })
}

/// Truth as 0 (false), 1 (unknown) or 2 (true), so that AND is the least and OR the greatest.
fn conditions() -> impl Strategy<Value = (String, u8)> {
    fn test(a: Option<i64>, b: Option<i64>, holds: fn(&i64, &i64) -> bool) -> u8 {
        a.zip(b).map_or(1, |(a, b)| 2 * u8::from(holds(&a, &b)))
    }
    let comparison =
        (numbers(), 0..6usize, numbers()).prop_map(|((left, a), which, (right, b))| {
            let holds = [i64::eq, i64::ne, i64::lt, i64::le, i64::gt, i64::ge][which];
            (
                format!("{left} {} {right}", ["=", "<>", "<", "<=", ">", ">="][which]),
                test(a, b, holds),
            )
        });
    let between = (numbers(), numbers(), numbers()).prop_map(|((x, a), (low, b), (high, c))| {
        (format!("{x} between {low} and {high}"), test(a, b, i64::ge).min(test(a, c, i64::le)))
    });
    let fixed = prop::sample::select(vec![
        ("t", 2),
        ("absent", 1),
        ("s = 3", 0),
        ("s LIKE 'a_'", 2),
        ("s NOT IN ('ab')", 0),
        ("absent LIKE '%'", 1),
        ("absent IS NULL", 2),
    ]);
    let leaf =
        prop_oneof![comparison, between, fixed.prop_map(|(text, truth)| (text.into(), truth))];
    leaf.prop_recursive(4, 16, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(|(text, truth)| (format!("(NOT {text})"), 2 - truth)),
            (inner.clone(), inner.clone(), inner).prop_map(|((x, a), (y, b), (z, c))| {
                (format!("({x} OR {y} AND {z})"), a.max(b.min(c)))
            }),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(2000))]
    #[test]
    fn agrees_with_a_model_of_three_valued_logic((text, truth) in conditions()) {
        prop_assert_eq!(outcome(&text, &PROPERTIES), [Some(false), None, Some(true)][truth as usize]);
    }

    #[test]
    fn any_text_parses_or_is_refused_at_a_position_within_it(
        text in r"( |NOT|AND|IN|LIKE|IS|NULL|é|a|0x|1|e|\.|'|\(|\)|,|<|=|-|\*|\PC){0,12}",
    ) {
        if let Err(error) = Selector::parse(&text) {
            prop_assert!((1..=text.chars().count() + 1).contains(&error.position));
        }
    }
}

fn equalities() -> impl Strategy<Value = String> {
    let term = "(a|b|JMSPriority|JMSCorrelationID) (=|=|=|<>) (1|2|7|1\\.0|0|-0\\.0|2\\.5|'1'|'x'|TRUE|b)\
                |(1|'x') = a|(a|JMSCorrelationID) (IN|NOT IN) \\('x', '1'\\)|a IS NULL";
    term.prop_recursive(2, 6, 2, |inner| {
        (inner.clone(), "AND|OR|AND NOT", inner)
            .prop_map(|(left, word, right)| format!("({left}) {word} ({right})"))
    })
}

proptest! {
    #![proptest_config(seeded(500))]
    #[test]
    fn the_index_finds_every_selector_that_selects(
        texts in proptest::collection::vec(equalities(), 1..12), a in 0..9usize, b in 0..9usize, id in "x|1|y",
    ) {
        let values = [
            Value::Int(1), Value::Float(1.0), Value::Int(0), Value::Float(-0.0), Value::Float(2.5),
            Value::Text("1"), Value::Text("x"), Value::Bool(true), Value::Null,
        ];
        let fields = [Field::Property("a", values[a]), Field::Property("b", values[b]), Field::CorrelationId(id.as_bytes())];
        let topic = TopicBuf::dotted("t").unwrap();
        let draft = MessageDraft::new(topic.as_topic(), Class::from_code(15).unwrap(), b"");
        let batch = Batch::from(&MessageDraft { fields: &fields, ..draft });
        let mut index = SelectorIndex::default();
        for (number, selector) in (0..).zip(texts.iter().flat_map(|text| Selector::parse(text)).flatten()) {
            if index.insert([&selector].into_iter(), number) && selector.selects(&batch.get(0)) {
                prop_assert!(index.candidates(&batch.get(0)).any(|found| found == number), "{}", selector.text());
            }
        }
    }
}

#[test]
fn among_many_equalities_only_the_equal_one_is_a_candidate() {
    let mut index = SelectorIndex::default();
    for number in 0..1000 {
        let selector = Selector::parse(&format!("size > 3 AND id = {number}")).unwrap();
        assert!(index.insert(selector.iter(), number));
    }
    assert!(!index.insert(Selector::parse("id = 1 OR size > 3").unwrap().iter(), 1000));
    let (topic, fields) = (TopicBuf::dotted("t").unwrap(), [Field::Property("id", Value::Int(17))]);
    let draft = MessageDraft::new(topic.as_topic(), Class::from_code(15).unwrap(), b"");
    let batch = Batch::from(&MessageDraft { fields: &fields, ..draft });
    assert!(index.candidates(&batch.get(0)).eq([17]));
}
