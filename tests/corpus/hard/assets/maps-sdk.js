setTimeout(() => { window.Maps = {nearest: () => ({town: 'Oban', miles: 14})}; }, 1500);
