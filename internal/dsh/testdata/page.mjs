// Works DSH's web page as a person would, for TestWebPage. It fails if the page lacks what it waits for.

import { createRequire } from 'node:module'

const [dshDir, url, screenshot] = process.argv.slice(2)
const { chromium } = createRequire(`${dshDir}/`)('playwright-core')

// The page's own way to add a folder opens the system's file dialog.
await fetch(`${url}/api/workspace.create`, {
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify({ type: 'client-request', rpcId: '1', method: 'workspace.create', payload: { path: process.cwd() } }),
})

const browser = await chromium.launch({ executablePath: `${dshDir}/bin/chromium`, args: ['--disable-gpu', '--disable-quic'] })
const page = await browser.newPage({ viewport: { width: 1100, height: 660 }, locale: 'en-US' })
page.setDefaultTimeout(90_000)

async function send(text) {
  await page.locator('textarea').fill(text)
  await page.getByRole('button', { name: 'Send message' }).click()
}

try {
  await page.goto(url)
  await page.getByRole('dialog').getByRole('button', { name: 'Continue' }).click()

  await send('What is on the shopping list?')
  await page.getByText('The list has three things').waitFor()
  await page.getByText('Show the shopping list').click()
  await page.getByText('rye bread').first().waitFor()
  await page.screenshot({ path: screenshot, animations: 'disabled' })

  // This answer never ends, so the page can only have it by streaming.
  await send('Tell me more.')
  await page.getByText('Once upon a time').waitFor()
  await page.getByRole('button', { name: /^Stop/ }).click()
  await page.getByRole('button', { name: 'Send message' }).waitFor()
} catch (error) {
  console.error(await page.locator('body').ariaSnapshot())
  throw error
} finally {
  await browser.close()
}
