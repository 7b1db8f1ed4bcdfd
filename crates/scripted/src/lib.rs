//! A scripted model endpoint for tests, demos and frontend authors.
