//! An application's connection to Redis, which it makes again after each failure.

use redis::{Cmd, ConnectionLike, FromRedisValue};

use crate::support::wait_for;

pub struct Link {
    url: String,
    is_cluster: bool,
    connection: Option<Box<dyn ConnectionLike + Send>>,
}

impl Link {
    pub fn new(url: String, is_cluster: bool) -> Self {
        Self { url, is_cluster, connection: None }
    }

    pub fn another(&self) -> Self {
        Self::new(self.url.clone(), self.is_cluster)
    }

    pub fn attempt<T: FromRedisValue>(&mut self, command: &Cmd) -> Option<T> {
        if self.connection.is_none() {
            self.connection = Some(match self.is_cluster {
                true => {
                    Box::new(redis::cluster::ClusterClient::new([&*self.url]).ok()?.get_connection().ok()?)
                }
                false => Box::new(redis::Client::open(&*self.url).ok()?.get_connection().ok()?),
            });
        }
        command.query(self.connection.as_deref_mut()?).inspect_err(|_| self.connection = None).ok()
    }

    pub fn insist<T: FromRedisValue>(&mut self, command: &Cmd) -> T {
        wait_for("Redis to take the application's command", || self.attempt(command))
    }
}
