// Questions that take more than yes or no: the model's own, and those of MCP servers.

import type { ComponentChildren } from "preact";
import type {
  JsonValue,
  McpServerElicitationRequestParams,
  RequestId,
  ToolRequestUserInputParams,
} from "../shared/protocol";
import { reveal } from "../shared/words";
import { Code } from "./code";
import { Button } from "./controls";
import { ask } from "./store";

/** The part of JSON Schema that MCP allows for one field of a form. */
interface FieldSchema {
  type?: string;
  title?: string;
  description?: string;
  default?: JsonValue;
  minimum?: number;
  maximum?: number;
  enum?: string[];
  oneOf?: { const: string; title?: string }[];
  anyOf?: { const: string; title?: string }[];
  items?: FieldSchema;
}

function Form(props: { submit(data: FormData): void; skip(): void; skipLabel: string; children: ComponentChildren }) {
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        props.submit(new FormData(event.currentTarget));
      }}
    >
      {props.children}
      <div class="buttons">
        <button type="submit" class="button primary">
          Answer
        </button>
        <Button onClick={props.skip}>{props.skipLabel}</Button>
      </div>
    </form>
  );
}

export function ModelQuestions({
  id,
  questions,
}: {
  id: RequestId;
  questions: ToolRequestUserInputParams["questions"];
}) {
  function submit(data: FormData) {
    const answers = questions.map((question) => {
      const given = data.getAll(question.id).map(String).filter(Boolean);
      return [question.id, { answers: given }] as const;
    });
    void ask("answer", id, { answers: Object.fromEntries(answers) });
  }
  return (
    <Form submit={submit} skip={() => ask("answer", id, { answers: {} })} skipLabel="Let it decide">
      {questions.map(({ id: name, question, options, isSecret }) => (
        <fieldset key={name}>
          <legend>{question}</legend>
          {options?.map(({ label, description }) => (
            <label key={label} class="choice">
              <input type="radio" name={name} value={label} />
              <span>
                {label} <span class="note hint">{description}</span>
              </span>
            </label>
          ))}
          <input
            {...(isSecret ? { type: "password" } : { type: "text" })}
            name={name}
            aria-label="Your own answer"
            placeholder={options?.length ? "Or in your own words" : undefined}
          />
        </fieldset>
      ))}
    </Form>
  );
}

export function ElicitationForm({ id, request }: { id: RequestId; request: McpServerElicitationRequestParams }) {
  const decline = () => ask("answer", id, { action: "decline" });
  if (request.mode === "url") {
    const url = request.url ?? "";
    return (
      <>
        <p>{reveal(request.message)}</p>
        <Code>{reveal(url)}</Code>
        <div class="buttons">
          {/^https?:\/\//i.test(url) && (
            <a class="button primary" href={url} onClick={() => ask("answer", id, { action: "accept" })}>
              Open the page
            </a>
          )}
          <Button onClick={decline}>Decline</Button>
        </div>
      </>
    );
  }
  const schema = request.requestedSchema as { properties?: Record<string, FieldSchema>; required?: string[] } | null;
  const fields = Object.entries(schema?.properties ?? {});
  function submit(data: FormData) {
    // The daemon turns text into the number that a field wants.
    const value = (name: string, { type }: FieldSchema): JsonValue => {
      if (type === "boolean") return data.has(name);
      return type === "array" ? data.getAll(name).map(String) : String(data.get(name) ?? "");
    };
    const given = fields.map(([name, field]) => [name, value(name, field)]).filter(([, answer]) => answer !== "");
    void ask("answer", id, { action: "accept", content: Object.fromEntries(given) });
  }
  return (
    <Form submit={submit} skip={decline} skipLabel="Decline">
      <p>{reveal(request.message)}</p>
      {fields.map(([name, field]) => (
        <Field key={name} name={name} field={field} required={schema?.required?.includes(name) ?? false} />
      ))}
    </Form>
  );
}

function Field({ name, field, required }: { name: string; field: FieldSchema; required: boolean }) {
  const label = (
    <span>
      {field.title ?? name} <span class="note hint">{field.description}</span>
    </span>
  );
  const { enum: values, oneOf, anyOf } = field.items ?? field;
  const choices = oneOf ?? anyOf ?? values?.map((value) => ({ const: value, title: value }));
  if (choices) {
    const isMany = field.type === "array";
    return (
      <fieldset>
        <legend>{label}</legend>
        {choices.map((choice) => (
          <label key={choice.const} class="choice">
            <input
              type={isMany ? "checkbox" : "radio"}
              name={name}
              value={choice.const}
              required={required && !isMany}
              defaultChecked={[field.default].flat().includes(choice.const)}
            />
            {choice.title ?? choice.const}
          </label>
        ))}
      </fieldset>
    );
  }
  if (field.type === "boolean") {
    return (
      <label class="choice">
        <input type="checkbox" name={name} defaultChecked={field.default === true} />
        {label}
      </label>
    );
  }
  const common = { name, required, defaultValue: String(field.default ?? "") };
  const step = field.type === "integer" ? 1 : "any";
  const isNumber = field.type === "integer" || field.type === "number";
  return (
    <label class="field">
      {label}
      <input
        {...common}
        {...(isNumber ? { type: "number", step, min: field.minimum, max: field.maximum } : { type: "text" })}
      />
    </label>
  );
}
