interactions:
- request:
    uri: https://example.com/v1/chat/completions
    body: '{"messages": [{"role": "system", "content": "Track orders."}, {"role": "user", "content": "Where is A7?"}]}'
  response:
    body:
      string: !!binary H4sIAAAAAAACA6tWSs7Iz0xOLVayUoiuVspNLS5OTE8FcqqVivJzQAylxOLizOKSxLwSJR0FpeT8vJJUIBMo7lmikFmskJNYkqqnVFsbWwsAZvJ7AEsAAAA=
