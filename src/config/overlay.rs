//! Applies `--preconfig` overlays to a file.
//!
//! An element of an overlay addresses the element with the same tag and name. Its `_op` attribute
//! says what to do there: add, remove, replace or clear. Without `_op`, its attributes are set on
//! that element, and its children are applied in the same way.

use std::collections::HashMap;

use super::diagnostic::Diagnostic;
use super::document::Element;

const OPERATION: &str = "_op";

pub fn apply(target: &mut Element, mut overlay: Element) -> Result<(), Diagnostic> {
    if let Some(operation) = overlay.attribute(OPERATION) {
        return Err(operation.location.error("_op has no meaning on <router>"));
    }
    for attribute in overlay.attributes.drain(..) {
        target.attributes.retain(|existing| existing.name != attribute.name);
        target.attributes.push(attribute);
    }
    target.text = target.text.take().or(overlay.text);

    let identity = |element: &Element| (element.tag.clone(), element.name().map(str::to_owned));
    let mut places: HashMap<_, _> = target.children.iter().map(identity).zip(0..).collect();
    let mut children: Vec<Option<Element>> = target.children.drain(..).map(Some).collect();
    for mut change in overlay.children {
        let place = *places.entry(identity(&change)).or_insert_with(|| {
            children.push(None);
            children.len() - 1
        });
        let slot = &mut children[place];
        let operation =
            change.attributes.extract_if(.., |attribute| attribute.name == OPERATION).next();
        match operation.as_ref().map(|operation| operation.value.trim()) {
            None => {}
            Some("add") if slot.is_some() => continue,
            Some("add" | "replace") => *slot = None,
            Some("clear") => slot.iter_mut().for_each(|element| element.children.clear()),
            Some("remove") => {
                *slot = None;
                continue;
            }
            Some(other) => {
                let text = format!("_op is {other:?}; it must be add, remove, replace or clear");
                return Err(change.location.error(text));
            }
        }
        let blank = || Element {
            tag: change.tag.clone(),
            ..Element::empty_router(change.location.clone())
        };
        apply(slot.get_or_insert_with(blank), change)?;
    }
    target.children = children.into_iter().flatten().collect();
    Ok(())
}
