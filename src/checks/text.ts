// The kinds of text that a tokenizer or a task takes.

export const isText = (value: unknown): value is string => typeof value === "string";

export const isTextOrPair = (value: unknown): boolean =>
  isText(value) || (Array.isArray(value) && value.length === 2 && isText(value[0]) && isText(value[1]));

/** Whether it is a turn of a chat. */
export const isMessage = (value?: { role?: unknown; content?: unknown }): boolean =>
  isText(value?.role) && isText(value.content);
