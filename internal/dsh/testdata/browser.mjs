// Opens DSH's web page in Chromium, for the scripts that work it as a person would.
// Their first two arguments are the folder in which DSH is installed, and the page's address.

import { createRequire } from 'node:module'

// Gives work the page, and a function that sends a message. If work fails, what the page shows is printed.
export async function withPage(work) {
  const [dshDir, url] = process.argv.slice(2)
  const { chromium } = createRequire(`${dshDir}/`)('playwright-core')

  // The page's own way to add a folder opens the system's file dialog.
  await fetch(`${url}/api/workspace.create`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ type: 'client-request', rpcId: '1', method: 'workspace.create', payload: { path: process.cwd() } }),
  })

  const browser = await chromium.launch({ executablePath: `${dshDir}/bin/chromium`, args: ['--disable-gpu', '--disable-quic'] })
  const page = await browser.newPage({ viewport: { width: 1100, height: 660 }, locale: 'en-US' })
  page.setDefaultTimeout(240_000)
  try {
    await page.goto(url)
    await page.getByRole('dialog').getByRole('button', { name: 'Continue' }).click()
    await work(page, async (text) => {
      await page.locator('textarea').fill(text)
      await page.getByRole('button', { name: 'Send message' }).click()
    })
  } catch (error) {
    console.error(await page.locator('body').ariaSnapshot())
    throw error
  } finally {
    await browser.close()
  }
}
