//! A builder for the XML elements of an export.

use std::fmt::Display;

use xml::writer::{EventWriter, XmlEvent};

/// An element with its attributes and children.
pub struct Node {
    pub tag: &'static str,
    pub attributes: Vec<(&'static str, String)>,
    pub children: Vec<Node>,
}

pub fn element(tag: &'static str) -> Node {
    Node { tag, attributes: Vec::new(), children: Vec::new() }
}

pub fn named(tag: &'static str, name: impl Display) -> Node {
    element(tag).with("name", name)
}

/// The word for `value` in a table that `Reader::choice` reads by.
pub fn word<T: PartialEq>(choices: &[(&'static str, T)], value: T) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == value).map_or("", |(word, _)| word)
}

pub fn include_or_exclude(include: bool) -> &'static str {
    if include { "include" } else { "exclude" }
}

impl Node {
    /// Adds an attribute.
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        // This escapes a literal `${env:`. A variable with no name is never set, so it yields `$`.
        self.attributes.push((name, value.to_string().replace("${env:", "${env::-$}{env:")));
        self
    }

    /// Adds an attribute if it has a value.
    pub fn with_some(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |node, value| node.with(name, value))
    }

    /// Adds a reference to an environment variable in place of a secret. The exported file does not
    /// load until that variable is set.
    pub fn with_secret(mut self, name: &'static str, variable: Option<impl Display>) -> Self {
        self.attributes.extend(variable.map(|variable| (name, format!("${{env:{variable}}}"))));
        self
    }

    pub fn child(mut self, child: Node) -> Self {
        self.children.push(child);
        self
    }

    pub fn children(self, children: impl IntoIterator<Item = Node>) -> Self {
        children.into_iter().fold(self, Self::child)
    }

    /// Adds `items` inside a `container` element, unless there are none.
    pub fn list(mut self, container: &'static str, items: impl IntoIterator<Item = Node>) -> Self {
        let children: Vec<Node> = items.into_iter().collect();
        self.children
            .extend((!children.is_empty()).then(|| Node { children, ..element(container) }));
        self
    }

    pub fn write(&self, writer: &mut EventWriter<&mut Vec<u8>>) -> xml::writer::Result<()> {
        // Tabs would be read back as blanks; the other control characters are not XML at all.
        let is_unwritable =
            |c: char| (c < ' ' && !"\r\n".contains(c)) || "\u{fffe}\u{ffff}".contains(c);
        if self.attributes.iter().any(|(_, value)| value.contains(is_unwritable)) {
            return writer.write(XmlEvent::comment(&format!(
                " left out: a {} with a control character in it ",
                self.tag
            )));
        }
        writer.write(
            self.attributes
                .iter()
                .fold(XmlEvent::start_element(self.tag), |start, (name, value)| {
                    start.attr(*name, value)
                }),
        )?;
        self.children.iter().try_for_each(|child| child.write(writer))?;
        writer.write(XmlEvent::end_element())
    }
}
