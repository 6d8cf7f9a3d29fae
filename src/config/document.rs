//! An XML file as a tree of elements, each with its line number. The XML parser handles the file's
//! encoding.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use xml::common::Position;
use xml::reader::{ErrorKind, ParserConfig, XmlEvent};

use super::diagnostic::{Diagnostic, Location};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_ATTRIBUTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub value: String,
    /// The line of its element, in the file or overlay that set the attribute.
    pub location: Location,
}

/// An XML element, before any of it has been interpreted.
#[derive(Clone, Debug)]
pub struct Element {
    pub tag: String,
    pub attributes: Vec<Attribute>,
    pub children: Vec<Element>,
    /// Where the element holds text. That is always an error, since settings are attributes.
    pub text: Option<Location>,
    pub location: Location,
}

impl Element {
    pub fn empty_router(location: Location) -> Self {
        Self {
            tag: "router".into(),
            attributes: Vec::new(),
            children: Vec::new(),
            text: None,
            location,
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn name(&self) -> Option<&str> {
        self.attribute("name").map(|attribute| attribute.value.as_str())
    }

    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let file = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                Location::file(&file).error(format!("cannot read the file: {error}"))
            })?;
        Self::parse(&bytes, &file)
    }

    /// Parses a file into a `<router>`. A file that is a lone `<swiftlet>` is wrapped in one.
    pub fn parse(bytes: &[u8], file: &str) -> Result<Self, Diagnostic> {
        let file = Location::file(file);
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(file.error("the file is larger than the limit of 16 MiB"));
        }
        let root = parse_tree(bytes, &file)?;
        match root.tag.as_str() {
            "router" => Ok(root),
            "swiftlet" => Ok(Self { children: vec![root], ..Self::empty_router(file) }),
            other => Err(root
                .location
                .error(format!("the root is <{other}>; it must be <router> or <swiftlet>"))),
        }
    }
}

fn parse_tree(bytes: &[u8], file: &Location) -> Result<Element, Diagnostic> {
    let mut parser = ParserConfig::new()
        .allow_multiple_root_elements(false)
        // An editor that saves as UTF-16 leaves the declaration saying UTF-8.
        .ignore_invalid_encoding_declarations(true)
        .max_attributes(MAX_ATTRIBUTES)
        .create_reader(bytes);
    let at = |row: u64| Location { line: Some(row + 1), ..file.clone() };
    let mut open: Vec<Element> = Vec::new();
    let mut root = None;
    loop {
        let event =
            parser.next().map_err(|error| at(error.position().row).error(explain(&error)))?;
        let location = at(parser.position().row);
        match event {
            XmlEvent::StartElement { .. } if open.len() == MAX_DEPTH => {
                return Err(
                    location.error(format!("elements are nested more than {MAX_DEPTH} deep"))
                );
            }
            XmlEvent::StartElement { name, attributes, .. } => {
                // Attributes with a prefix, such as xsi:schemaLocation, are for other programs.
                let unprefixed =
                    attributes.into_iter().filter(|attribute| attribute.name.prefix.is_none());
                let attributes = unprefixed.map(|attribute| Attribute {
                    name: attribute.name.local_name,
                    value: attribute.value,
                    location: location.clone(),
                });
                let (tag, attributes) = (name.local_name, attributes.collect());
                open.push(Element { tag, attributes, children: Vec::new(), text: None, location });
            }
            XmlEvent::EndElement { .. } => match (open.pop(), open.last_mut()) {
                (element, Some(parent)) => parent.children.extend(element),
                (element, None) => root = element,
            },
            XmlEvent::Characters(text) | XmlEvent::CData(text) if !text.trim().is_empty() => {
                if let Some(element) = open.last_mut() {
                    let blank_lines =
                        text[..text.len() - text.trim_start().len()].matches('\n').count();
                    element.text.get_or_insert(at(parser.position().row + blank_lines as u64));
                }
            }
            XmlEvent::EndDocument => {
                return root.ok_or_else(|| file.error("the file holds no element"));
            }
            _ => {}
        }
    }
}

fn explain(error: &xml::reader::Error) -> String {
    match error.kind() {
        ErrorKind::Syntax(problem) => format!("not well-formed XML: {problem}"),
        ErrorKind::UnexpectedEof => "not well-formed XML: the file ends too early".into(),
        _ => "the text is not in the file's declared encoding. Save it as UTF-8, or start it with \
              <?xml version=\"1.0\" encoding=\"ISO-8859-1\"?>"
            .into(),
    }
}
