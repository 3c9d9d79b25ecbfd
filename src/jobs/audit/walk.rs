//! One node's keys, page by page, with commands that leave LRU and LFU alone.

use std::collections::VecDeque;
use std::time::Instant;

use redis::{Cmd, Pipeline, Value};

use crate::duration::unix_millis;
use crate::observe::{Asked, Names, Scan};
use crate::store::{Failure, Node, StoreError, decode};

/// How many of a collection's elements a key's first size is taken from.
pub const FIRST_SAMPLES: u64 = 256;

#[derive(Debug, Clone, Default)]
pub struct Key {
    pub name: Vec<u8>,
    pub millis_left: Option<u64>,
    pub bytes: Option<u64>,
    /// Its size is worked out from some of its elements.
    pub is_estimated: bool,
}

#[derive(Debug, Default)]
pub struct Page {
    pub keys: Vec<Key>,
    /// When the TTLs were read.
    pub at_millis: i64,
    /// Keys that the ACL keeps from us.
    pub denied: u64,
    /// Keys in a slot that their node does not own, which no client can reach.
    pub strays: u64,
}

pub enum Choice<'a> {
    All,
    /// The start of a SCAN, which goes by hash and so is a fair sample.
    First(u64),
    /// By RANDOMKEY, for cluster nodes: they scan slot by slot, and hash tags make slots unlike.
    Random(u64),
    /// Those that a test accepts, and a pattern for SCAN if one covers them all.
    Matching(Option<Vec<u8>>, &'a (dyn Fn(&[u8]) -> bool + Sync)),
}

pub struct Walk<'a> {
    pub scan: Scan,
    choice: Choice<'a>,
    with_sizes: bool,
    /// Those that have not been asked about yet.
    names: Names,
    asked: VecDeque<Asked<Page>>,
}

impl<'a> Walk<'a> {
    pub fn new(node: &Node, choice: Choice<'a>, with_sizes: bool) -> Self {
        let scan = match &choice {
            Choice::Random(keys) => Scan::of(node).at_random(*keys),
            Choice::Matching(Some(pattern), _) => Scan::of(node).matching(pattern.clone()),
            _ => Scan::of(node),
        };
        Self { scan, choice, with_sizes, names: Names::new(), asked: VecDeque::new() }
    }

    /// With a deadline it keeps to the background, as far as it still gets through this many keys in time.
    pub fn in_background_until(self, deadline: Option<Instant>, keys: u64) -> Self {
        let Some(deadline) = deadline else { return self };
        Self { scan: self.scan.in_background().done_by(deadline, keys), ..self }
    }

    pub async fn next_page(&mut self) -> Result<Option<Page>, StoreError> {
        while !self.has_asked_all() && self.asked.len() <= usize::from(self.scan.may_run_ahead()) {
            let questions =
                examine(self.scan.node().clone(), std::mem::take(&mut self.names), self.with_sizes);
            let (asked, names) = self.scan.next_page_with(questions).await?;
            self.asked.push_back(asked);
            self.choose(names);
        }
        let Some(asked) = self.asked.pop_front() else { return Ok(None) };
        self.scan.answers(asked).await.map(Some)
    }

    fn has_asked_all(&self) -> bool {
        self.names.is_empty() && (self.scan.is_over() || matches!(self.choice, Choice::First(0)))
    }

    fn choose(&mut self, names: Names) {
        self.names = names;
        match &mut self.choice {
            Choice::First(left) => {
                self.names.truncate(*left as usize);
                *left -= self.names.len() as u64;
            }
            Choice::Matching(_, accepts) => self.names.retain(|name| accepts(name)),
            Choice::All | Choice::Random(_) => {}
        }
    }

    /// Sends more commands at the walk's pace.
    pub async fn ask(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>, StoreError> {
        let mut pipeline = Pipeline::new();
        commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let node = self.scan.node().clone();
        self.scan.beside(0, node.pipeline(&pipeline)).await
    }
}

async fn examine(node: Node, names: Names, with_sizes: bool) -> Result<Page, StoreError> {
    let mut questions = Pipeline::with_capacity(2 * names.len());
    names.iter().for_each(|name| _ = questions.add_command(command(&[b"PTTL", name])));
    let samples = FIRST_SAMPLES.to_string();
    for name in names.iter().filter(|_| with_sizes) {
        questions.add_command(command(&[b"MEMORY", b"USAGE", name, b"SAMPLES", samples.as_bytes()]));
    }
    let asked_millis = unix_millis();
    let mut lives = node.pipeline(&questions).await?;
    let mut sizes = lives.split_off(names.len()).into_iter();

    let at_millis = asked_millis.midpoint(unix_millis());
    let mut page = Page { keys: Vec::with_capacity(names.len()), at_millis, denied: 0, strays: 0 };
    for (name, life) in names.into_iter().zip(lives) {
        page.strays += u64::from(matches!(&life, Value::ServerError(error) if error.code() == "MOVED"));
        let bytes = sizes.next().and_then(|size| decode(size).ok());
        match decode::<i64>(life) {
            Ok(-2) => {}
            Ok(left) => {
                page.keys.push(Key { name, millis_left: left.try_into().ok(), bytes, is_estimated: false })
            }
            Err(error) if error.is_refusal() => page.denied += 1,
            // It is moving to another shard. Whatever else is wrong fails the SCAN too.
            Err(error) if error.failure == Failure::Unavailable => {}
            Err(error) => return Err(error.at(node.name())),
        }
    }
    Ok(page)
}

/// Sized at once, since there are two for every key.
pub fn command(words: &[&[u8]]) -> Cmd {
    let mut command = Cmd::with_capacity(words.len(), words.iter().map(|word| word.len()).sum());
    words.iter().for_each(|word| _ = command.arg(*word));
    command
}
