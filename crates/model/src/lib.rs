//! Clients for the Responses and Chat Completions APIs.
