// Reads the console's pages as documents, and builds notices.

/** Parse the HTML body of `response`. */
export async function parsePage(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** Return the title and advice of an error page, or undefined for any other page. */
export function getErrorText(page) {
  const error = page.getElementById("error");
  return error ? `${error.querySelector("h1").textContent}. ${error.dataset.advice}` : undefined;
}

/** Show `text` in the notice of `container`, or remove that notice if `text` is empty. */
export function setNotice(container, text, cssClass = "bad") {
  const oldNotice = container.querySelector(":scope > .script-notice");
  if (oldNotice?.textContent === text) return oldNotice;
  oldNotice?.remove();
  if (!text) return undefined;
  const notice = document.createElement("p");
  notice.className = `notice script-notice ${cssClass}`;
  notice.role = cssClass === "bad" ? "alert" : "status";
  notice.textContent = text;
  container.append(notice);
  return notice;
}
