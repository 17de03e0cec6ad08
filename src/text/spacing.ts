// The tokenizer loses nothing, so to a model a stray space, a tab or a no-break space would each be a word of its own.

/** A source line as the model reads it, in training and afterwards: its words, one space apart. */
export function tidySource(line: string): string {
  return line.trim().replace(/\s+/g, " ");
}

/** A target line keeps its inner spaces, since some languages' spelling calls for special ones. */
export function tidyTarget(line: string): string {
  return line.trim();
}
