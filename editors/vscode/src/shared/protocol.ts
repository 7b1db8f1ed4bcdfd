// The generated types of the protocol, and names for the parts of a method.

import type { ClientRequest, ClientRequestResults } from "../../../../schemas/threadkeep";

export type * from "../../../../schemas/threadkeep";

export type Method = ClientRequest["method"];
export type Params<M extends Method> = Extract<ClientRequest, { method: M }>["params"];
export type Result<M extends Method> = ClientRequestResults[M];
