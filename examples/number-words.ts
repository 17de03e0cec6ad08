// The numbers from 1 to 999,999 in words. German writes each as one word, and puts the units before the tens.

const words = (list: string): string[] => ["", ...list.split(" ")];

const ENGLISH_UNITS = words(
  "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen",
);
const ENGLISH_TENS = words("ten twenty thirty forty fifty sixty seventy eighty ninety");
const GERMAN_UNITS = words(
  "ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn",
);
const GERMAN_TENS = words("zehn zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig");

/** 342 is "three hundred forty-two". */
export function english(n: number): string {
  if (n >= 1000) return `${english(Math.floor(n / 1000))} thousand ${english(n % 1000)}`.trim();
  if (n >= 100) return `${english(Math.floor(n / 100))} hundred ${english(n % 100)}`.trim();
  if (n < 20) return ENGLISH_UNITS[n];
  return ENGLISH_TENS[Math.floor(n / 10)] + (n % 10 ? `-${ENGLISH_UNITS[n % 10]}` : "");
}

function germanStem(n: number): string {
  if (n >= 1000) return `${germanStem(Math.floor(n / 1000))}tausend${germanStem(n % 1000)}`;
  if (n >= 100) return `${germanStem(Math.floor(n / 100))}hundert${germanStem(n % 100)}`;
  if (n < 20) return GERMAN_UNITS[n];
  return (n % 10 ? `${GERMAN_UNITS[n % 10]}und` : "") + GERMAN_TENS[Math.floor(n / 10)];
}

/** 342 is "dreihundertzweiundvierzig". A final one is "eins", and any other "ein". */
export function german(n: number): string {
  return germanStem(n) + (n % 100 === 1 ? "s" : "");
}

/** `count` different numbers of one to six digits, always in the same mixed order. */
export function shuffledNumbers(count: number): number[] {
  let state = 1;
  const random = (): number => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
  const numbers = new Set<number>();
  while (numbers.size < count) numbers.add(Math.floor(10 ** (6 * random())));
  const keyed = [...numbers].map((n) => ({ n, key: random() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ n }) => n);
}
