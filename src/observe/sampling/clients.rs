//! Telling the connections of every cacheopsd process from the application's, by their name.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::recording::Recording;
use crate::store::{CLIENT_NAME, Node, StoreError, decode};

/// With more connections than this, CLIENT LIST is a slow command.
const MOST_CLIENTS_LISTED: u64 = 2000;
/// A new client with more uses than this in one burst could be a pass of ours, and would distort it.
const FEW_USES: usize = 20;
/// How old the list may be while there are new clients, and at all, since addresses are reused.
const LIFE_WITH_NEWCOMERS: Duration = Duration::from_secs(1);
const LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Clients {
    is_ours: HashMap<String, bool>,
    listed: Option<Instant>,
}

impl Clients {
    /// The addresses that were ours when they were last listed.
    pub fn ours(&self) -> Vec<String> {
        self.is_ours.iter().filter(|(_, is_ours)| **is_ours).map(|(address, _)| address.clone()).collect()
    }

    /// For each of the recording's clients, whether it is ours.
    pub async fn sort(&mut self, node: &Node, recording: &Recording) -> Result<Vec<bool>, StoreError> {
        let mut uses = vec![0; recording.clients.len()];
        recording.events.iter().for_each(|event| uses[event.client] += 1);
        let newcomers = recording
            .clients
            .iter()
            .zip(uses)
            .filter(|((address, _), _)| !self.is_ours.contains_key(address));
        let life = match newcomers.map(|(_, uses)| uses).max() {
            None | Some(0) => LIFE,
            Some(..=FEW_USES) => LIFE_WITH_NEWCOMERS,
            Some(_) => Duration::ZERO,
        };
        if !recording.events.is_empty() && self.listed.is_none_or(|listed| listed.elapsed() >= life) {
            self.list(node).await?;
        }
        let is_ours = |(address, took_our_name): &(String, bool)| {
            *took_our_name || self.is_ours.get(address) == Some(&true)
        };
        Ok(recording.clients.iter().map(is_ours).collect())
    }

    /// Where CLIENT LIST is denied or too slow, only this process's main connection is found.
    async fn list(&mut self, node: &Node) -> Result<(), StoreError> {
        let clients = node.info("clients").await.ok().and_then(|info| info.get::<u64>("connected_clients"));
        let mut questions = redis::pipe();
        questions.cmd("CLIENT").arg("INFO");
        if clients.is_some_and(|clients| clients <= MOST_CLIENTS_LISTED) {
            questions.cmd("CLIENT").arg("LIST").arg("TYPE").arg("normal");
        }
        let replies = node.pipeline(&questions).await?;
        self.is_ours.clear();
        for (index, reply) in replies.into_iter().enumerate().rev() {
            for client in String::from_utf8_lossy(&decode::<Vec<u8>>(reply).unwrap_or_default()).lines() {
                let field = |name| client.split(' ').find_map(|field| field.strip_prefix(name));
                let is_ours = index == 0 || field("name=") == Some(CLIENT_NAME);
                self.is_ours.extend(field("addr=").map(|address| (address.to_owned(), is_ours)));
            }
        }
        self.listed = Some(Instant::now());
        Ok(())
    }
}
