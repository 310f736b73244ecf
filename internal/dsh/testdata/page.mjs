// Works DSH's web page as a person would, for TestWebPage. It fails if the page lacks what it waits for.

import { withPage } from './browser.mjs'

const screenshot = process.argv[4]

await withPage(async (page, send) => {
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
})
