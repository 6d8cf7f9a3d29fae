//! Advice for names and patterns that are valid, but were probably written in the wrong syntax:
//! with a shell's `*`, or with MQTT's `/`, `+` and `#`.
//!
//! Each `of_` function checks one kind of setting, and returns `None` if it looks right. A
//! character after a backslash is taken to be deliberate.

use crate::text::excerpt;

fn has_unescaped(text: &str, sought: &[char]) -> bool {
    let mut is_escaped = false;
    text.chars().any(|c| {
        let counts = !is_escaped && sought.contains(&c);
        is_escaped = c == '\\' && !is_escaped;
        counts
    })
}

fn is_wildcard_level(level: &str) -> bool {
    ["#", "+", ">"].contains(&level)
}

fn with_like_wildcards(text: &str) -> String {
    if is_wildcard_level(text) { "%".into() } else { text.replace('*', "%").replace('?', "_") }
}

fn first_level(text: &str) -> &str {
    text.split(['/', '.']).next().unwrap_or_default()
}

fn suggest(rule: &str, likely: &str) -> String {
    format!("{rule}; you may mean {:?}", excerpt(likely))
}

/// For a LIKE pattern on the names of routers, queues, clients or durables.
pub fn of_like(text: &str) -> Option<String> {
    has_unescaped(text, &['*', '?']).then(|| {
        let rule =
            format!("{:?} is a LIKE pattern, whose only wildcards are % and _", excerpt(text));
        suggest(&rule, &with_like_wildcards(&text.replace(".*", "*")))
    })
}

/// For a LIKE pattern on root topics.
pub fn of_root_pattern(text: &str) -> Option<String> {
    let rule = "only root topics are tested, so this entry does not match the topic that it names";
    if has_unescaped(text, &['/', '.']) {
        Some(suggest(rule, &with_like_wildcards(first_level(text))))
    } else if is_wildcard_level(text) {
        Some(suggest("this is a LIKE pattern, whose only wildcards are % and _", "%"))
    } else {
        of_like(text)
    }
}

/// For the name of one root topic.
pub fn of_root(text: &str) -> Option<String> {
    let root = first_level(text);
    if has_unescaped(root, &['%', '*']) || is_wildcard_level(root) {
        Some("this is the name of one root topic, and no pattern; list each root".into())
    } else {
        let rule = "this is the name of a root topic, in which a / is no separator";
        has_unescaped(text, &['/']).then(|| suggest(rule, root))
    }
}

/// For the dotted name of one topic.
pub fn of_topic(text: &str) -> Option<String> {
    if has_unescaped(text, &['%', '*']) || text.split(['/', '.']).any(is_wildcard_level) {
        Some(
            "this is the name of one topic, and no pattern; its attributes hold below it too"
                .into(),
        )
    } else {
        let likely = text.replace('/', ".");
        has_unescaped(text, &['/']).then(|| suggest("levels are joined by dots here", &likely))
    }
}

/// For a dotted pattern.
pub fn of_dotted(text: &str) -> Option<String> {
    (has_unescaped(text, &['/', '*']) || text.split('.').any(is_wildcard_level)).then(|| {
        let mut levels: Vec<&str> = text.split(['/', '.']).collect();
        // A dotted name already matches the topics below it, so a last `#` is not needed.
        if levels.len() > 1 {
            levels.pop_if(|last| ["#", ">"].contains(last));
        }
        let likely: Vec<String> = levels.into_iter().map(with_like_wildcards).collect();
        suggest("levels are joined by dots here, and the wildcards are % and _", &likely.join("."))
    })
}

/// For the name of one queue.
pub fn of_queue(text: &str) -> Option<String> {
    text.contains(['%', '*', '?']).then(|| {
        "a grant is for the one queue of exactly this name; list each queue, or give setmqaut a generic profile".into()
    })
}
