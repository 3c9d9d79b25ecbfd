//! A private Redis server or cluster.
