//! Which keys are in use right now.
