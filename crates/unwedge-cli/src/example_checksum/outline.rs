//! The structure of a YAML text, with the place of each part, so that it can be edited without being rewritten.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, Result, anyhow};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

/// Nodes refer to each other by number, so an alias copies nothing.
#[derive(Default)]
pub struct Outline {
    nodes: Vec<Node>,
    documents: Vec<usize>,
}

pub struct Node {
    pub form: Form,
    /// Of a mapping or a sequence, only the start means anything.
    pub bytes: Range<usize>,
    pub line: usize,
    pub column: usize,
    /// An alias stands for it elsewhere, where an edit would show too.
    pub is_shared: bool,
    /// Of a mapping, keys and values in turn.
    children: Vec<usize>,
}

pub enum Form {
    Scalar(String, ScalarStyle),
    Mapping(StructureStyle),
    Sequence,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Form::Scalar(text, _) = &self.form { Some(text) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.form, Form::Scalar(text, ScalarStyle::Plain) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }
}

impl Outline {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut outline, mut open, mut anchors) = (Self::default(), Vec::<usize>::new(), HashMap::new());
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| anyhow!("it is not valid YAML: {error}"))?;
            let (form, anchor) = match event {
                Event::Scalar(text, style, anchor, _) => (Form::Scalar(text.into(), style), anchor),
                Event::MappingStart(style, anchor, _) => (Form::Mapping(style), anchor),
                Event::SequenceStart(_, anchor, _) => (Form::Sequence, anchor),
                Event::MappingEnd | Event::SequenceEnd => {
                    open.pop();
                    continue;
                }
                Event::Alias(anchor) => {
                    let node: usize = *anchors.get(&anchor).context("it has an alias with no anchor")?;
                    outline.nodes[node].is_shared = true;
                    outline.attach(node, open.last());
                    continue;
                }
                _ => continue,
            };
            let (number, bytes) = (outline.nodes.len(), span.byte_range().unwrap_or_default());
            let (line, column, is_scalar) = (span.start.line(), span.start.col(), matches!(form, Form::Scalar(..)));
            outline.nodes.push(Node { form, bytes, line, column, is_shared: false, children: Vec::new() });
            outline.attach(number, open.last());
            anchors.insert(anchor, number);
            open.extend((!is_scalar).then_some(number));
        }
        Ok(outline)
    }

    fn attach(&mut self, node: usize, parent: Option<&usize>) {
        parent.map_or(&mut self.documents, |&parent| &mut self.nodes[parent].children).push(node);
    }

    pub fn documents(&self) -> impl Iterator<Item = &Node> {
        self.documents.iter().map(|&number| &self.nodes[number])
    }

    pub fn children<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        node.children.iter().map(|&number| &self.nodes[number])
    }

    /// The key and the value of a mapping's entry. Of two with one key, kubectl takes the last.
    pub fn entry(&self, mapping: &Node, key: &str) -> Option<(&Node, &Node)> {
        let Form::Mapping(_) = mapping.form else { return None };
        let entries = mapping.children.as_chunks().0.iter().map(|&[key, value]| (&self.nodes[key], &self.nodes[value]));
        entries.rev().find(|(name, _)| name.text() == Some(key))
    }

    pub fn get(&self, mapping: &Node, key: &str) -> Option<&Node> {
        self.entry(mapping, key).map(|(_, value)| value)
    }
}
