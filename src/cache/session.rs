//! The door into a cache: callers hand over ids, and get one outcome for each, however it is filled.

use std::sync::Arc;

use super::application::UrlSession;
use super::options::{SessionOptions, Tally};
use super::second_read::Retractions;
use super::table_session::TableSession;
use super::{Backend, ById, Cache, CacheError, Fill, Filled};
use crate::entry::{Ids, Kind};

/// Work on one cache. After an error, open another.
pub struct Session {
    cache: Arc<Cache>,
    rate: Option<u32>,
    id_kinds: Vec<Kind>,
    pub(super) way: Way,
}

pub(super) enum Way {
    Table(Arc<TableSession>),
    Url(Box<UrlSession>),
}

impl Session {
    /// Changes nothing yet.
    pub async fn open(
        backend: &Backend,
        cache: &Arc<Cache>,
        options: SessionOptions,
    ) -> Result<Arc<Self>, CacheError> {
        let (id_kinds, way) = match cache.application() {
            Some(application) => {
                let session = UrlSession::open(backend, cache, application, options).await?;
                (vec![Kind::Text; cache.layout.arity()], Way::Url(session.into()))
            }
            None => {
                let session = TableSession::open(backend, cache, options).await?;
                (session.id_kinds().to_vec(), Way::Table(session))
            }
        };
        Ok(Arc::new(Self { cache: cache.clone(), rate: options.rate, id_kinds, way }))
    }

    /// The kind of each part of an id.
    pub fn id_kinds(&self) -> &[Kind] {
        &self.id_kinds
    }

    /// As [`Cache::batch_size`], or fewer where a node's memory limit is unknown.
    pub fn batch_size(&self) -> usize {
        match &self.way {
            Way::Table(session) => session.batch_size(),
            Way::Url(_) => self.cache.batch_size(),
        }
    }

    /// How many of the next ids may be handed over in the order of the ids, which a database reads fastest,
    /// with no risk that a colder one takes a hotter one's room. An application gains nothing from that order.
    pub fn ids_to_sort(&self) -> usize {
        match &self.way {
            Way::Table(session) => session.ids_sure_to_fit(),
            Way::Url(_) => 0,
        }
    }

    /// How fast the caller may hand over ids, to keep to the options' `rate`. Every id costs a database
    /// a row, but only an absent one costs an application a request, so there the session keeps the rate.
    pub fn ids_per_second(&self) -> Option<u32> {
        self.rate.filter(|_| matches!(self.way, Way::Table(_)))
    }

    /// Makes the reads that earlier runs left in the journal. Every pass that writes starts with it.
    pub async fn recover(&self) -> Result<(), CacheError> {
        match &self.way {
            Way::Table(session) => session.recover().await,
            Way::Url(_) => Ok(()),
        }
    }

    /// Gathers the evidence of the application's entries, and fails if it forbids writing. Every write
    /// does so too, but a pass that writes nothing may be the last chance before a flush.
    pub async fn check_evidence(&self) -> Result<(), CacheError> {
        match &self.way {
            Way::Table(session) => session.check_evidence().await,
            Way::Url(_) => Ok(()),
        }
    }

    /// Writes entries from their rows, or has the application write them. After an error some may have
    /// been written; ours still get their second read.
    pub fn fill(
        self: &Arc<Self>,
        ids: Ids,
        fill: Fill,
    ) -> impl Future<Output = Result<ById<Filled>, CacheError>> + Send + use<> {
        let filling = self.fill_until_error(ids, fill);
        async move {
            let (filled, ended) = filling.await;
            ended.map(|()| filled)
        }
    }

    /// The same, but beside an error it answers for the first ids, as far as it knows.
    pub fn fill_until_error(
        self: &Arc<Self>,
        ids: Ids,
        fill: Fill,
    ) -> impl Future<Output = (ById<Filled>, Result<(), CacheError>)> + Send + use<> {
        let turn = match &self.way {
            Way::Table(session) => session.take_turn(),
            Way::Url(session) => session.take_turn(),
        };
        let this = self.clone();
        async move {
            let (answers, error) = match &this.way {
                Way::Table(session) => (session.fill(&ids, fill, turn).await, None),
                Way::Url(session) => (session.fill(&ids, fill, turn).await, session.error()),
            };
            match answers {
                Ok(answers) => (ById { ids, answers }, error.map_or(Ok(()), Err)),
                Err(error) => (ById { ids, answers: Vec::new() }, Err(error)),
            }
        }
    }

    /// Makes the fills under way end soon. They answer only for the ids that they had got to.
    pub fn stop(&self) {
        match &self.way {
            Way::Table(session) => session.stop.cancel(),
            Way::Url(session) => session.stop(),
        }
    }

    /// Whether no node has room for another entry.
    pub fn is_full(&self) -> bool {
        match &self.way {
            Way::Table(session) => session.is_full(),
            Way::Url(session) => session.is_full(),
        }
    }

    pub fn written(&self) -> Tally {
        match &self.way {
            Way::Table(session) => session.written(),
            Way::Url(session) => session.written(),
        }
    }

    /// Waits for the second reads begun so far, and reports on those since the last report.
    pub async fn finish(&self) -> Retractions {
        match &self.way {
            Way::Table(session) => session.finish().await,
            Way::Url(_) => Retractions::default(),
        }
    }

    /// The same report without the wait, for a watch.
    pub fn retractions_so_far(&self) -> Retractions {
        match &self.way {
            Way::Table(session) => session.second_reads.take_report(),
            Way::Url(_) => Retractions::default(),
        }
    }
}
