//! A policy's Topic: text, `*`, and variables that stand for the client's names.

use super::error::PolicyError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Variable {
    User,
    Group,
    Client,
    CommonName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Variable(Variable),
}

/// One client's values for the variables. A missing value is empty, and then matches nothing.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub user: &'a str,
    pub groups: &'a [String],
    pub client: &'a str,
    pub common_name: &'a str,
}

/// A parsed Topic, as the segments between its `*`s. There is always at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Vec<Part>>);

fn push_char(segment: &mut Vec<Part>, c: char) {
    match segment.last_mut() {
        Some(Part::Text(text)) => text.push(c),
        _ => segment.push(Part::Text(c.into())),
    }
}

impl Template {
    pub(super) fn parse(mut text: &str) -> Result<Self, PolicyError> {
        if text.is_empty() {
            return Err(PolicyError::bad_value("Topic", "it is empty"));
        }
        let (mut segments, mut segment) = (Vec::new(), Vec::new());
        while let Some(c) = text.chars().next() {
            let Some(reference) = text.strip_prefix("${") else {
                match c {
                    '*' => segments.push(std::mem::take(&mut segment)),
                    _ => push_char(&mut segment, c),
                }
                text = &text[c.len_utf8()..];
                continue;
            };
            let unclosed = PolicyError::new(198, "A variable in Topic has no closing brace.");
            let (name, rest) = reference.split_once('}').ok_or(unclosed)?;
            match name {
                "$" => push_char(&mut segment, '$'),
                "*" => push_char(&mut segment, '*'),
                "UserID" => segment.push(Part::Variable(Variable::User)),
                "GroupID" => segment.push(Part::Variable(Variable::Group)),
                "ClientID" => segment.push(Part::Variable(Variable::Client)),
                "CommonName" => segment.push(Part::Variable(Variable::CommonName)),
                _ => {
                    return Err(PolicyError::new(
                        199,
                        format!(
                            "Topic has the variable {name:?}, which is not UserID, GroupID, ClientID or CommonName."
                        ),
                    ));
                }
            }
            text = rest;
        }
        segments.push(segment);
        match Self(segments) {
            template if template.group_variables() > 1 => {
                Err(PolicyError::new(362, "Topic can have only one ${GroupID}."))
            }
            template => Ok(template),
        }
    }

    fn group_variables(&self) -> usize {
        self.0.iter().flatten().filter(|part| **part == Part::Variable(Variable::Group)).count()
    }

    /// The text that every match starts with.
    pub fn start(&self) -> &str {
        match self.0[0].first() {
            Some(Part::Text(text)) => text,
            _ => "",
        }
    }

    /// Whether the template matches `text`, a topic or a filter in the slashed spelling. As in
    /// MQTT, a topic that starts with `$` matches only if the template starts with a literal `$`.
    pub fn matches(&self, text: &str, variables: Variables<'_>) -> bool {
        let matches = |group: &str| self.match_with(text, variables, group).is_some();
        text.starts_with(self.start())
            && (!text.starts_with('$') || !self.start().is_empty())
            && match self.group_variables() {
                0 => matches(""),
                _ => variables.groups.iter().any(|group| matches(group)),
            }
    }

    fn match_with(&self, text: &str, variables: Variables<'_>, group: &str) -> Option<()> {
        let value = |variable| {
            let value = match variable {
                Variable::User => variables.user,
                Variable::Group => group,
                Variable::Client => variables.client,
                Variable::CommonName => variables.common_name,
            };
            // A name with one of these characters could match other clients' topics.
            (!value.is_empty() && !value.contains(['/', '+', '#', '%'])).then_some(value)
        };
        let spell = |segment: &Vec<Part>| -> Option<String> {
            let parts = segment.iter().map(|part| match part {
                Part::Text(text) => Some(text.as_str()),
                Part::Variable(variable) => value(*variable),
            });
            parts.collect()
        };
        let (first, rest) = self.0.split_first()?;
        let text = text.strip_prefix(&spell(first)?)?;
        let Some((last, middle)) = rest.split_last() else { return text.is_empty().then_some(()) };
        let text = text.strip_suffix(&spell(last)?)?;
        middle
            .iter()
            .try_fold(text, |text, segment| Some(text.split_once(&spell(segment)?)?.1))
            .map(drop)
    }
}
