//! Cuts lists and watches into objects as their bytes arrive, so that memory does not grow with a page. No I/O.

use serde::Deserialize;

use super::ingest::RawObject;
use crate::json::scan::{Cursor, Result, Stop};

/// Far above what etcd stores. A server that sends more in one object is refused.
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// An object cut by the end of the buffer is parsed twice, so the buffer should hold many.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListMeta {
    pub resource_version: String,
    pub r#continue: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Members,
    Items,
    End,
}

#[derive(Default)]
pub(crate) struct Page {
    buffer: Vec<u8>,
    /// What the last parse left over. The next waits for twice that, so that a huge object costs linear time.
    unparsed: usize,
    place: Place,
    meta: ListMeta,
}

impl Page {
    pub fn feed(&mut self, bytes: &[u8], each: &mut impl FnMut(RawObject<'_>)) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() < BATCH_BYTES.max(self.unparsed * 2) { Ok(()) } else { self.parse(each) }
    }

    /// Fails unless the page was whole: a cut one must never pass for a short one.
    pub fn finish(mut self, each: &mut impl FnMut(RawObject<'_>)) -> Result<ListMeta> {
        self.parse(each)?;
        match self.place == Place::End && !self.meta.resource_version.is_empty() {
            true => Ok(self.meta),
            false => Err(Stop::NeedMore),
        }
    }

    fn parse(&mut self, each: &mut impl FnMut(RawObject<'_>)) -> Result<()> {
        let mut rest = &self.buffer[..];
        loop {
            let mut cursor = Cursor(rest);
            match step(self.place, &mut cursor, &mut self.meta, each) {
                Ok(place) => (self.place, rest) = (place, cursor.0),
                Err(Stop::NeedMore) => break,
                Err(bad) => return Err(bad),
            }
        }
        let used = self.buffer.len() - rest.len();
        self.buffer.drain(..used);
        self.unparsed = self.buffer.len();
        within_limit(self.unparsed)
    }
}

fn step(
    place: Place,
    cursor: &mut Cursor<'_>,
    meta: &mut ListMeta,
    each: &mut impl FnMut(RawObject<'_>),
) -> Result<Place> {
    match place {
        Place::Start if cursor.eat(b'{')? => Ok(Place::Members),
        Place::Members | Place::Items if cursor.eat(b',')? => Ok(place),
        Place::Items if cursor.eat(b']')? => Ok(Place::Members),
        Place::Items => RawObject::read(cursor).map(each).map(|()| place),
        Place::Members if cursor.eat(b'}')? => Ok(Place::End),
        Place::Members => match cursor.name()? {
            br#""items""# if cursor.eat(b'[')? => Ok(Place::Items),
            br#""metadata""# => {
                *meta = serde_json::from_slice(cursor.value()?).map_err(|_| Stop::Bad("expected a list's metadata"))?;
                Ok(place)
            }
            _ => cursor.value().map(|_| place),
        },
        Place::Start | Place::End => cursor.peek().and(Err(Stop::Bad("expected one list"))),
    }
}

fn within_limit(bytes: usize) -> Result<()> {
    if bytes > MAX_OBJECT_BYTES { Err(Stop::Bad("one object is larger than 64 MiB")) } else { Ok(()) }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EventType {
    /// Added or modified.
    Put,
    Deleted,
    Bookmark,
    Error,
}

pub(crate) struct Event<'a> {
    pub r#type: EventType,
    pub object: RawObject<'a>,
}

impl<'a> Event<'a> {
    pub fn read(line: &'a [u8]) -> Result<Self> {
        let (mut word, mut object) = (&[][..], None);
        Cursor(line).members(|name, cursor| match name {
            br#""object""# => RawObject::read(cursor).map(|read| object = Some(read)),
            br#""type""# => cursor.value().map(|value| word = value),
            _ => cursor.value().map(drop),
        })?;
        let r#type = match word {
            br#""ADDED""# | br#""MODIFIED""# => EventType::Put,
            br#""DELETED""# => EventType::Deleted,
            br#""BOOKMARK""# => EventType::Bookmark,
            br#""ERROR""# => EventType::Error,
            _ => return Err(Stop::Bad("expected the type of a watch event")),
        };
        Ok(Self { r#type, object: object.ok_or(Stop::Bad("expected the object of a watch event"))? })
    }
}

/// The lines of a watch, each one event.
#[derive(Default)]
pub(crate) struct Lines {
    buffer: Vec<u8>,
    start: usize,
    /// No line ends before this.
    searched: usize,
}

impl Lines {
    pub fn feed(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.drain(..self.start);
        self.searched -= std::mem::take(&mut self.start);
        // One huge object should not leave a huge buffer behind for good.
        self.buffer.shrink_to((self.buffer.len() + bytes.len()).max(BATCH_BYTES) * 2);
        self.buffer.extend_from_slice(bytes);
        within_limit(self.buffer.len())
    }

    pub fn peek(&mut self) -> Option<&[u8]> {
        let found = memchr::memchr(b'\n', &self.buffer[self.searched..]);
        self.searched = found.map_or(self.buffer.len(), |at| self.searched + at);
        found.map(|_| &self.buffer[self.start..self.searched])
    }

    /// Drops the line that `peek` returned.
    pub fn advance(&mut self) {
        self.searched += 1;
        self.start = self.searched;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn list(texts: &[String], items_first: bool, pretty: bool) -> String {
        let item =
            |(index, text)| json!({"metadata": {"name": format!("n{index}")}, "spec": [text, -1.5e300, {}, null]});
        let items: Vec<_> = texts.iter().enumerate().map(item).collect();
        let items = if pretty { serde_json::to_string_pretty(&items).unwrap() } else { json!(items).to_string() };
        let meta = r#""metadata": {"resourceVersion":"9","continue":"}"}"#;
        match items_first {
            true => format!("{{\"items\":{items},\"kind\":\"L\",{meta}}}\n"),
            false => format!("{{\"kind\":\"L\",{meta},\"items\":{items}}}\n"),
        }
    }

    /// Parses after every chunk, as if each filled the buffer.
    fn read(bytes: &[u8], chunk: usize) -> Result<(Vec<String>, ListMeta)> {
        let (mut page, mut names) = (Page::default(), Vec::new());
        let mut each = |object: RawObject<'_>| names.push(object.key().to_string());
        for bytes in bytes.chunks(chunk) {
            page.feed(bytes, &mut each)?;
            page.parse(&mut each)?;
        }
        let meta = page.finish(&mut each)?;
        Ok((names, meta))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_page_reads_the_same_however_it_is_cut_and_fails_if_it_is_cut_short(
            texts in prop::collection::vec(r#"[a\]\[}{",\\é\n]{0,8}"#, 0..5),
            items_first: bool, pretty: bool, chunk in 1usize..80, cut: prop::sample::Index,
        ) {
            let list = list(&texts, items_first, pretty);
            let (names, meta) = read(list.as_bytes(), chunk).unwrap();
            prop_assert_eq!(names, (0..texts.len()).map(|index| format!("n{index}")).collect::<Vec<_>>());
            prop_assert_eq!(meta, ListMeta { resource_version: "9".into(), r#continue: "}".into() });
            prop_assert!(read(&list.as_bytes()[..cut.index(list.len() - 1)], chunk).is_err());
        }

        #[test]
        fn lines_read_the_same_however_they_are_cut(texts in prop::collection::vec("[a-z]{0,9}", 0..9), chunk in 1usize..30) {
            let (mut lines, mut read) = (Lines::default(), Vec::new());
            let bytes: String = texts.iter().map(|text| format!("{text}\n")).chain(["cut".into()]).collect();
            for bytes in bytes.as_bytes().chunks(chunk) {
                lines.feed(bytes).unwrap();
                while let Some(line) = lines.peek() {
                    read.push(String::from_utf8(line.to_vec()).unwrap());
                    lines.advance();
                }
            }
            prop_assert_eq!(read, texts);
        }
    }

    #[test]
    fn a_list_may_have_null_for_no_items() {
        let (names, _) = read(br#"{"metadata":{"resourceVersion":"1"},"items":null}"#, 7).unwrap();
        assert!(names.is_empty());
    }
}
