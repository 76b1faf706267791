//! Snapshots: their format, and where they are kept. Internal to refit: nothing here is a stable API.
