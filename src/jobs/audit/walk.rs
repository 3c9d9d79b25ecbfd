//! One node's keys, page by page, with commands that leave LRU and LFU alone.

use std::time::Instant;

use redis::{Cmd, Pipeline, Value, cmd};

use super::sizes::FIRST_SAMPLES;
use crate::duration::unix_millis;
use crate::observe::sampling::Pace;
use crate::store::{Failure, Node, StoreError, decode};

#[derive(Debug, Clone, Default)]
pub struct Key {
    pub name: Vec<u8>,
    pub millis_left: Option<u64>,
    pub bytes: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub keys: Vec<Key>,
    /// When the TTLs were read.
    pub at_millis: i64,
    /// Keys that the ACL keeps from us.
    pub denied: u64,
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
    pub node: &'a Node,
    pub pace: Pace,
    choice: Choice<'a>,
    with_sizes: bool,
    /// `None` once there are no more names to ask for.
    cursor: Option<u64>,
    /// The next page's names, which came with the last page's answers.
    names: Vec<Vec<u8>>,
}

impl<'a> Walk<'a> {
    pub fn new(node: &'a Node, choice: Choice<'a>, with_sizes: bool) -> Self {
        Self { node, pace: Pace::default(), choice, with_sizes, cursor: Some(0), names: Vec::new() }
    }

    pub async fn next_page(&mut self) -> Result<Option<Page>, StoreError> {
        let names = std::mem::take(&mut self.names);
        if names.is_empty() && self.cursor.is_none() {
            return Ok(None);
        }
        let mut pipeline = Pipeline::with_capacity(2 * names.len() + 1);
        for name in &names {
            pipeline.add_command(command(&[b"PTTL", name]));
            if self.with_sizes {
                pipeline.add_command(command(&[
                    b"MEMORY",
                    b"USAGE",
                    name,
                    b"SAMPLES",
                    FIRST_SAMPLES.as_bytes(),
                ]));
            }
        }
        let wanted = self.ask_for_names(&mut pipeline);

        let (started, at_millis) = (Instant::now(), unix_millis());
        let mut replies = self.node.pipeline(&pipeline).await?.into_iter();
        let took = started.elapsed();
        let mut page = Page {
            keys: Vec::with_capacity(names.len()),
            at_millis: at_millis + took.as_millis() as i64 / 2,
            denied: 0,
        };
        let examined = names.len();
        for name in names {
            let millis_left = decode::<i64>(replies.next().unwrap_or_default());
            let bytes =
                self.with_sizes.then(|| replies.next()).flatten().and_then(|reply| decode(reply).ok());
            match millis_left {
                Ok(-2) => {}
                Ok(left) => page.keys.push(Key { name, millis_left: left.try_into().ok(), bytes }),
                Err(error) if error.is_refusal() => page.denied += 1,
                // It is moving to another shard. Whatever else is wrong fails the SCAN too.
                Err(error) if error.failure == Failure::Unavailable => {}
                Err(error) => return Err(error.at(self.node.name())),
            }
        }
        self.take_names(replies).map_err(|error| error.at(self.node.name()))?;
        self.pace.rest(self.node, wanted.max(examined), pipeline.len(), took).await;
        Ok(Some(page))
    }

    /// Returns how many were asked for.
    fn ask_for_names(&mut self, pipeline: &mut Pipeline) -> usize {
        let Some(cursor) = self.cursor else { return 0 };
        let page = self.pace.page();
        if let Choice::Random(left) = self.choice {
            (0..left.min(page as u64)).for_each(|_| _ = pipeline.add_command(cmd("RANDOMKEY")));
        } else {
            pipeline.cmd("SCAN").arg(cursor).arg("COUNT").arg(page);
            if let Choice::Matching(Some(pattern), _) = &self.choice {
                pipeline.arg("MATCH").arg(pattern);
            }
        }
        page
    }

    fn take_names(&mut self, mut replies: std::vec::IntoIter<Value>) -> Result<(), StoreError> {
        if self.cursor.is_none() {
            return Ok(());
        }
        if let Choice::Random(left) = &mut self.choice {
            *left -= replies.len() as u64;
            self.cursor.take_if(|_| *left == 0);
            self.names = replies.filter_map(|reply| decode(reply).transpose()).collect::<Result<_, _>>()?;
            return Ok(());
        }
        let (cursor, names): (u64, Vec<Vec<u8>>) = decode(replies.next().unwrap_or_default())?;
        (self.cursor, self.names) = (Some(cursor).filter(|&cursor| cursor != 0), names);
        match &mut self.choice {
            Choice::First(left) => {
                self.names.truncate(*left as usize);
                *left -= self.names.len() as u64;
                self.cursor.take_if(|_| *left == 0);
            }
            Choice::Matching(_, accepts) => self.names.retain(|name| accepts(name)),
            Choice::All | Choice::Random(_) => {}
        }
        Ok(())
    }

    /// Sends more commands at the walk's pace.
    pub async fn ask(&mut self, commands: impl Iterator<Item = Cmd>) -> Result<Vec<Value>, StoreError> {
        let mut pipeline = Pipeline::new();
        commands.for_each(|command| _ = pipeline.add_command(command));
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let started = Instant::now();
        let replies = self.node.pipeline(&pipeline).await?;
        self.pace.rest_after_extra(pipeline.len(), started.elapsed()).await;
        Ok(replies)
    }
}

/// Sized at once, since there are two for every key.
pub fn command(words: &[&[u8]]) -> Cmd {
    let mut command = Cmd::with_capacity(words.len(), words.iter().map(|word| word.len()).sum());
    words.iter().for_each(|word| _ = command.arg(*word));
    command
}
