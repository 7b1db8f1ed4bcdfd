# The scenarios that Threadkeep does not pass. Each is an optional extension of the protocol.
client:
  # A machine's own identity, with no user. Give such a server a token with bearer_token_env_var.
  - auth/client-credentials-basic
  - auth/client-credentials-jwt
  - auth/wif-jwt-bearer
  # Trades a company's single sign-on token for access. Threadkeep has no such sign-on.
  - auth/enterprise-managed-authorization
  # Tokens that are bound to a key. Threadkeep sends bearer tokens only.
  - auth/dpop
  - auth/dpop-nonce
