import { page } from "common/page_data.js";

export const formatNumber = (number) => number.toLocaleString("en");

export const formatCount = (count, noun = page.noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

// Unicode does not decompose these letters.
const BASE_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i" };

// Removes letter case, accents and the difference between separators.
export const normalizeSearchText = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[ßæœøłđı]/g, (letter) => BASE_LETTERS[letter])
    .replace(/[\s_-]+/g, " ")
    .trim();

export const createUniqueId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36).padStart(7, "0")).join("");
